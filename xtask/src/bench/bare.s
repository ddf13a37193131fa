# The least that any tracer could do: 24 bytes in a ring for each event, and no wakeup.

	.section	uprobe,"ax",@progbits
	.globl	bare
	.type	bare,@function
bare:
	r1 = RING ll
	r2 = 24
	r3 = 0
	call 131	# bpf_ringbuf_reserve
	if r0 == 0 goto .Lfull
	r6 = r0
	call 5		# bpf_ktime_get_ns
	*(u64 *)(r6 + 0) = r0
	call 14		# bpf_get_current_pid_tgid
	*(u64 *)(r6 + 8) = r0
	*(u64 *)(r6 + 16) = r0
	r1 = r6
	r2 = 1		# BPF_RB_NO_WAKEUP
	call 132	# bpf_ringbuf_submit
.Lfull:
	r0 = 0
	exit
	.size	bare, .-bare

	.section	maps,"aw",@progbits
	.globl	RING
	.type	RING,@object
RING:
	.long	27, 0, 0, 16777216, 0	# a ring of 16 MB
	.size	RING, 20

	.section	license,"aw",@progbits
	.asciz	"Dual MIT/GPL"
