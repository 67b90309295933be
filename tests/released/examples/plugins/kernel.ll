; Thread t sums 2 * |x[i]| over i = t, t + 32, ... below n, and stores that in sums[t].
define ptx_kernel void @doubled_sums(ptr noalias %x, ptr noalias %sums, i32 %n) {
entry:
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  br label %loop

loop:
  %i = phi i32 [ %t, %entry ], [ %next, %loop ]
  %sum = phi float [ 0.0, %entry ], [ %more, %loop ]
  %at = getelementptr inbounds float, ptr %x, i32 %i
  %value = load float, ptr %at
  %size = call float @llvm.fabs.f32(float %value)
  %twice = fmul float %size, 2.0
  %more = fadd float %sum, %twice
  %next = add nuw nsw i32 %i, 32
  %again = icmp slt i32 %next, %n
  br i1 %again, label %loop, label %done

done:
  %mine = getelementptr inbounds float, ptr %sums, i32 %t
  store float %more, ptr %mine
  ret void
}
