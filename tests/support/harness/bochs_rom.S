# The only software of the PC in bochs.py. At each `continue` it reads a request from the disk and makes its calls.
	.set ROM, 0xf0000
	.set REQUEST, 0x100000		# Its length in sectors, the stack's top, and the address of its calls.
	.set DIRECTORY, REQUEST + 0x1000	# It maps the second GiB. The first is the memory as it is.
	.set DISK, 0x1f0
	.set CHUNK, 16			# Sectors in one read.

	.macro put port, value
	mov \value, %eax
	mov $\port, %dx
	out %al, %dx
	.endm

	.code16
start:	lgdtl %cs:segments - start
	mov $0x40620, %eax		# XSAVE, SSE and PAE.
	mov %eax, %cr4
	mov $ROM + pages - start, %eax
	mov %eax, %cr3
	mov $0xc0000080, %ecx		# Long mode.
	mov $0x100, %eax
	xor %edx, %edx
	wrmsr
	mov $0x80010033, %eax		# Paging, with read-only pages.
	mov %eax, %cr0
	ljmpl $8, $ROM + long - start

	.code64
long:	xor %ecx, %ecx
	xor %edx, %edx
	mov $0xe7, %eax			# All vector and mask registers.
	xsetbv

serve:	xor %ebx, %ebx
	mov $REQUEST, %edi
chunk:	put DISK+2, $CHUNK
	mov %ebx, %esi
	or $0xe0000000, %esi
	.irp port, 3, 4, 5, 6
	put DISK+\port, %esi
	shr $8, %esi
	.endr
	put DISK+7, $0x20
sector:	mov $DISK + 7, %dx
	in %dx, %al
	and $0x88, %al
	cmp $0x08, %al			# Not busy, and has data.
	jne sector
	mov $DISK, %dx
	mov $128, %ecx
	rep insl
	inc %ebx
	test $CHUNK - 1, %ebx
	jnz sector
	cmp REQUEST, %ebx
	jb chunk

	mov %cr3, %rax
	mov %rax, %cr3
	mov REQUEST + 8, %rsp
	mov REQUEST + 16, %rbx
	# A call is a function, its five arguments, and room for the rounding mode that it leaves.
next:	cmpq $0, (%rbx)
	je done
	mov 8(%rbx), %rdi
	mov 16(%rbx), %rsi
	mov 24(%rbx), %rdx
	mov 32(%rbx), %rcx
	mov 40(%rbx), %r8
	call *(%rbx)
	stmxcsr 48(%rbx)
	add $56, %rbx
	jmp next
done:	xchg %bx, %bx			# Bochs stops here.
	jmp serve

	# These tables cannot be written, so they are marked as accessed already.
	.balign 8
descriptors:
	.quad 0, 0x00209b0000000000
segments:
	.word 15
	.long ROM + descriptors - start
	.balign 4096
pages:	.quad ROM + gibibytes - start + 0x23
	.balign 4096, 0
gibibytes:
	.quad 0xe3, DIRECTORY + 0x23

	.org 0xfff0
	.code16
	ljmp $ROM >> 4, $0
	.org 0x10000
