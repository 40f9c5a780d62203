// The page without its data, as one C string. Libraries come after those that they use, with their licences.
.macro library name, file
  .ascii "<script>/* \name\n"
  .incbin "third_party/\name/LICENSE"
  .ascii "*/\n"
  .incbin "third_party/\name/\file"
  .ascii "</script>\n"
.endm

.section .rodata
.globl allocprof_html_template
allocprof_html_template:
  .incbin "profile/formats/html/index.html"
  .ascii "<style>\n"
  .incbin "profile/formats/html/style.css"
  .ascii "</style>\n"
.irp name, array, color, dispatch, ease, format, hierarchy, interpolate, scale, selection, timer, transition
  library "d3-\name", "d3-\name\().min.js"
.endr
  library "d3-flame-graph", "d3-flamegraph.umd.min.js"
.irp name, wording, stacks, flame, panels, main
  .ascii "<script>\n"
  .incbin "profile/formats/html/\name\().js"
  .ascii "</script>\n"
.endr
  .byte 0

.section .note.GNU-stack, "", @progbits
