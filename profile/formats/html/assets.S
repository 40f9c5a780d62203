// The page without its data, as one C string. Each script comes after those whose constants it uses.
.section .rodata
.globl allocprof_html_template
allocprof_html_template:
  .incbin "profile/formats/html/index.html"
  .ascii "<style>\n"
  .incbin "profile/formats/html/style.css"
  .ascii "</style>\n"
.irp name, wording, elements, figures, stacks, flame_tree, flame, table, timeline, panels, choices, connection, main
  .ascii "<script>\n"
  .incbin "profile/formats/html/\name\().js"
  .ascii "</script>\n"
.endr
  .byte 0

.section .note.GNU-stack, "", @progbits
