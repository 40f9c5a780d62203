// What a thread runs to finish a write or a receive that a stop cut short; see interrupted_call.h. The stack
// pointer is at a TransferFrame, and the registers hold the call for the rest of the bytes. The code makes no
// call and no return, so a shadow stack is left alone, and it needs nobody to watch over it.
.section .rodata
.globl allocprof_finish_transfer, allocprof_finish_transfer_end

.set .Ldone, 0
.set .Lbefore_next, 8
.set .Lnext_rsi, 16
.set .Lnext_rdx, 24
.set .Lcall, 32
.set .Lrsi, 40
.set .Lrdx, 48
.set .Lrip, 56
.set .Lrsp, 64

.balign 8
allocprof_finish_transfer:
1:syscall
  test %rax, %rax
  jle 2f
  add %rax, .Ldone(%rsp)
  cmp .Lbefore_next(%rsp), %rax
  jne 2f
  andq $0, .Lbefore_next(%rsp)
  mov .Lnext_rsi(%rsp), %rsi
  mov .Lnext_rdx(%rsp), %rdx
  mov .Lcall(%rsp), %rax
  jmp 1b
2:mov .Ldone(%rsp), %rax
  mov .Lrsi(%rsp), %rsi
  mov .Lrdx(%rsp), %rdx
  mov .Lrip(%rsp), %rcx  // Any system call leaves this value there.
  mov .Lrsp(%rsp), %rsp
  jmp *%rcx
.org allocprof_finish_transfer + 72, 0xcc  // CallRepair::kSpareBytes
allocprof_finish_transfer_end:

.section .note.GNU-stack, "", @progbits
