%pair = type { i16, [2 x i32] }

@table = addrspace(4) constant [3 x i32] [i32 1, i32 2, i32 3], align 4
@text = addrspace(1) global [4 x i8] c"abc\00"
@link = addrspace(1) global { ptr, half } { ptr addrspacecast (ptr addrspace(1) getelementptr (i8, ptr addrspace(1) @text, i64 1) to ptr), half 0xH3C00 }

define internal i64 @widen(i32 %x) noinline {
  %wide = zext i32 %x to i64
  %shifted = shl i64 %wide, 5
  ret i64 %shifted
}

define ptx_kernel void @data(ptr noalias %out, ptr byval(%pair) align 4 %given, <2 x i32> %v) {
  %stack = alloca [4 x i32], align 16
  call void @llvm.memset.p0.i64(ptr %stack, i8 1, i64 16, i1 false)
  %whole = load %pair, ptr %given, align 4
  %i = extractvalue %pair %whole, 1, 0
  %at = getelementptr inbounds i32, ptr %stack, i32 %i
  %x = load i32, ptr %at
  %entry = getelementptr [3 x i32], ptr addrspace(4) @table, i32 0, i32 %x
  %y = load i32, ptr addrspace(4) %entry
  %u = insertelement <2 x i32> %v, i32 %y, i32 1
  %s = shufflevector <2 x i32> %u, <2 x i32> zeroinitializer, <2 x i32> <i32 1, i32 0>
  store <2 x i32> %s, ptr %out, align 8
  %z = call i64 @widen(i32 %y)
  %p = load ptr, ptr addrspace(1) @link
  store i64 %z, ptr %p
  ret void
}
