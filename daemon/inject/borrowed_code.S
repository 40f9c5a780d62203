// What a borrowed thread runs; see borrowed_thread.h. It makes one system call, and if nobody stops it there,
// closes our descriptors, restores itself and returns to the program. It touches no stack and no flag.
.section .rodata
.globl allocprof_borrowed_code, allocprof_borrowed_cleanup, allocprof_borrowed_saved

.balign 8
allocprof_borrowed_code:
  syscall
allocprof_borrowed_cleanup:
  // r12 is 0, or the address of a Mailbox.
  mov %r12, %rcx
  jrcxz 1f
  .irp offset, 0, 4, 24
    mov $3, %eax  // close
    mov \offset(%r12), %edi
    syscall
  .endr
1:mov $14, %eax  // rt_sigprocmask
  mov $2, %edi   // SIG_SETMASK
  lea .Lsaved(%rip), %rsi
  mov $0, %edx
  mov $8, %r10d
  syscall
  .set offset, 8
  .irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11, r12
    mov .Lsaved + offset(%rip), %\register
    .set offset, offset + 8
  .endr
  jmp *.Lsaved + offset(%rip)

// The signal mask, the registers above and the address to go on from follow here.
.balign 8
.Lsaved:
allocprof_borrowed_saved:

.section .note.GNU-stack, "", @progbits
