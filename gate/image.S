// The built gate, as bytes for the daemon to write out.
.section .rodata
.globl allocprof_gate_image, allocprof_gate_image_end
allocprof_gate_image:
  .incbin GATE_FILE
allocprof_gate_image_end:

.section .note.GNU-stack, "", @progbits
