target datalayout = "e-i64:64-i128:128-v16:16-v32:32-n16:32:64"
target triple = "nvptx64-nvidia-cuda"

@tile = internal addrspace(3) global [64 x float] undef, align 4

define void @control(ptr addrspace(1) %out, i32 %n, float %a) #0 {
entry:
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %slot = getelementptr [64 x float], ptr addrspace(3) @tile, i32 0, i32 %t
  store float %a, ptr addrspace(3) %slot, align 4
  call void @llvm.nvvm.barrier0()
  switch i32 %t, label %loop [ i32 1, label %other i32 7, label %done ]
loop:
  %i = phi i32 [ %t, %entry ], [ %next, %loop ]
  %x = load volatile float, ptr addrspace(3) %slot, align 4
  %next = add nsw i32 %i, 3
  %more = icmp slt i32 %next, %n
  br i1 %more, label %loop, label %done
other:
  %lane = call i32 asm sideeffect "add.s32 $0, $1, 5;", "=r,r"(i32 %n)
  %y = sitofp i32 %lane to float
  br label %done
done:
  %v = phi float [ %x, %loop ], [ %y, %other ], [ 1.5, %entry ]
  %w = call float @llvm.nvvm.shfl.sync.bfly.f32(i32 -1, float %v, i32 1, i32 31)
  %old = atomicrmw fadd ptr addrspace(1) %out, float %w monotonic, align 4
  ret void
}

declare void @llvm.nvvm.barrier0()
attributes #0 = { nounwind "nvvm.maxntid"="64" "nvvm.maxnreg"="32" }
!nvvm.annotations = !{!0}
!0 = !{ptr @control, !"kernel", i32 1}
