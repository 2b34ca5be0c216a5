; What the entries of compiled functions call to check DLPack's descriptors and to make results.
; docs/abi.md describes the entries. None of this needs Python.

; DLTensor: data, device type, device index, rank, dtype, shape, strides, byte offset.
%tensor = type { ptr, i32, i32, i32, i32, ptr, ptr, i64 }
; DLManagedTensorVersioned: major and minor version, context, deleter, flags, tensor. A result's shape follows.
%managed = type { i32, i32, ptr, ptr, i64, %tensor, [0 x i64] }

declare ptr @malloc(i64)

define internal i64 @element_bytes(i32 %dtype) {
  %shifted = lshr i32 %dtype, 11  ; the second byte has the bits
  %bytes = and i32 %shifted, 31
  %wide = zext i32 %bytes to i64
  ret i64 %wide
}

; The bytes of a contiguous tensor; or -1 if an extent is negative, or if its strides would overflow.
define internal i64 @byte_count(i32 %dtype, i32 %rank, ptr %shape) {
entry:
  %element = call i64 @element_bytes(i32 %dtype)
  br label %next
next:
  %axis = phi i32 [0, %entry], [%following, %multiply]
  %span = phi i64 [%element, %entry], [%longer, %multiply]
  %least = phi i64 [1, %entry], [%lesser, %multiply]
  %done = icmp eq i32 %axis, %rank
  br i1 %done, label %finish, label %multiply
multiply:
  %extent.ptr = getelementptr i64, ptr %shape, i32 %axis
  %extent = load i64, ptr %extent.ptr
  %factor = call i64 @llvm.smax.i64(i64 %extent, i64 1)
  %longer = call i64 @llvm.smul.fix.sat.i64(i64 %span, i64 %factor, i32 0)
  %lesser = call i64 @llvm.smin.i64(i64 %least, i64 %extent)
  %following = add i32 %axis, 1
  br label %next
finish:
  %negative = icmp slt i64 %least, 0
  %saturated = icmp eq i64 %span, u0x7FFFFFFFFFFFFFFF
  %impossible = or i1 %negative, %saturated
  %bytes = mul i64 %span, %least
  %answer = select i1 %impossible, i64 -1, i64 %bytes
  ret i64 %answer
}

define internal i64 @bytes_of(ptr %descriptor) {
  %tensor = load %tensor, ptr %descriptor
  %rank = extractvalue %tensor %tensor, 3
  %dtype = extractvalue %tensor %tensor, 4
  %shape = extractvalue %tensor %tensor, 5
  %bytes = call i64 @byte_count(i32 %dtype, i32 %rank, ptr %shape)
  ret i64 %bytes
}

define ptr @xtir_data(ptr %descriptor) {
  %tensor = load %tensor, ptr %descriptor
  %data = extractvalue %tensor %tensor, 0
  %offset = extractvalue %tensor %tensor, 7
  %start = getelementptr i8, ptr %data, i64 %offset
  ret ptr %start
}

; The stride of an axis of extent 1 does not matter.
define internal i1 @is_row_major(i32 %rank, ptr %shape, ptr %strides) {
entry:
  %implied = icmp eq ptr %strides, null
  br i1 %implied, label %yes, label %next
next:
  %left = phi i32 [%rank, %entry], [%axis, %compare]
  %wanted = phi i64 [1, %entry], [%product, %compare]
  %done = icmp eq i32 %left, 0
  br i1 %done, label %yes, label %compare
compare:
  %axis = sub i32 %left, 1
  %extent.ptr = getelementptr i64, ptr %shape, i32 %axis
  %stride.ptr = getelementptr i64, ptr %strides, i32 %axis
  %extent = load i64, ptr %extent.ptr
  %stride = load i64, ptr %stride.ptr
  %product = mul i64 %wanted, %extent
  %single = icmp eq i64 %extent, 1
  %same = icmp eq i64 %stride, %wanted
  %fits = or i1 %single, %same
  br i1 %fits, label %next, label %no
yes:
  ret i1 true
no:
  ret i1 false
}

define internal i1 @is_on_host(i32 %device) {
entry:
  switch i32 %device, label %no [
    i32 1, label %yes   ; the CPU
    i32 3, label %yes   ; pinned by CUDA
    i32 11, label %yes  ; pinned by ROCm
    i32 13, label %yes  ; managed by CUDA
  ]
yes:
  ret i1 true
no:
  ret i1 false
}

; 1 for a contiguous tensor of this dtype and rank in the memory of the host, and else 0.
define i64 @xtir_has_form(ptr %descriptor, i32 %wanted.dtype, i32 %wanted.rank) {
entry:
  %tensor = load %tensor, ptr %descriptor
  %device = extractvalue %tensor %tensor, 1
  %rank = extractvalue %tensor %tensor, 3
  %dtype = extractvalue %tensor %tensor, 4
  %shape = extractvalue %tensor %tensor, 5
  %strides = extractvalue %tensor %tensor, 6
  %on.host = call i1 @is_on_host(i32 %device)
  br i1 %on.host, label %compare, label %no
compare:
  %same.dtype = icmp eq i32 %dtype, %wanted.dtype
  %same.rank = icmp eq i32 %rank, %wanted.rank
  %alike = and i1 %same.dtype, %same.rank
  br i1 %alike, label %measure, label %no
measure:
  %bytes = call i64 @byte_count(i32 %dtype, i32 %rank, ptr %shape)
  switch i64 %bytes, label %layout [
    i64 -1, label %no
    i64 0, label %yes
  ]
layout:
  %contiguous = call i1 @is_row_major(i32 %rank, ptr %shape, ptr %strides)
  br i1 %contiguous, label %yes, label %no
yes:
  ret i64 1
no:
  ret i64 0
}

; 1 if argument number %written shares a byte with another, and else 0.
define i64 @xtir_overlaps(ptr %arguments, i64 %count, i64 %written) {
entry:
  %own = getelementptr %tensor, ptr %arguments, i64 %written
  %own.data = call ptr @xtir_data(ptr %own)
  %own.bytes = call i64 @bytes_of(ptr %own)
  %own.start = ptrtoint ptr %own.data to i64
  %own.end = add i64 %own.start, %own.bytes
  br label %next
next:
  %number = phi i64 [0, %entry], [%following, %compare]
  %done = icmp eq i64 %number, %count
  br i1 %done, label %apart, label %compare
compare:
  %other = getelementptr %tensor, ptr %arguments, i64 %number
  %other.data = call ptr @xtir_data(ptr %other)
  %other.bytes = call i64 @bytes_of(ptr %other)
  %other.start = ptrtoint ptr %other.data to i64
  %other.end = add i64 %other.start, %other.bytes
  %start = call i64 @llvm.umax.i64(i64 %own.start, i64 %other.start)
  %end = call i64 @llvm.umin.i64(i64 %own.end, i64 %other.end)
  %meets = icmp ult i64 %start, %end
  %another = icmp ne i64 %number, %written
  %conflict = and i1 %meets, %another
  %following = add i64 %number, 1
  br i1 %conflict, label %together, label %next
together:
  ret i64 1
apart:
  ret i64 0
}

; Writing a large result costs fewer page faults in huge pages. A system that has none refuses the advice.
define internal void @advise_huge_pages(ptr %data, i64 %bytes) {
entry:
  %large = icmp uge i64 %bytes, 4194304
  br i1 %large, label %advise, label %done
advise:
  %raised = getelementptr i8, ptr %data, i64 65535
  %first = call ptr @llvm.ptrmask.p0.i64(ptr %raised, i64 -65536)
  %length = sub i64 %bytes, 65536
  call i32 @madvise(ptr %first, i64 %length, i32 14)  ; MADV_HUGEPAGE
  br label %done
done:
  ret void
}

; A result in one block, whose deleter is `free`, or null. Its data is %borrowed, or else new and aligned to 64.
define ptr @xtir_new_result(i32 %dtype, i32 %rank, ptr %shape, ptr %borrowed) {
entry:
  %bytes = call i64 @byte_count(i32 %dtype, i32 %rank, ptr %shape)
  %impossible = icmp slt i64 %bytes, 0
  br i1 %impossible, label %fail, label %allocate
allocate:
  %is.new = icmp eq ptr %borrowed, null
  %own.bytes = select i1 %is.new, i64 %bytes, i64 0
  %axes = zext i32 %rank to i64
  %shape.bytes = mul i64 %axes, 8
  %head.bytes = add i64 %shape.bytes, 144  ; the descriptor's 80, and 64 to align
  %total = add i64 %head.bytes, %own.bytes
  %block = call ptr @malloc(i64 %total)
  %missing = icmp eq ptr %block, null
  br i1 %missing, label %fail, label %describe
describe:
  %head.end = getelementptr i8, ptr %block, i64 %head.bytes
  %own = call ptr @llvm.ptrmask.p0.i64(ptr %head.end, i64 -64)
  call void @advise_huge_pages(ptr %own, i64 %own.bytes)
  %data = select i1 %is.new, ptr %own, ptr %borrowed
  %own.shape = getelementptr %managed, ptr %block, i64 0, i32 6
  call void @llvm.memcpy.p0.p0.i64(ptr %own.shape, ptr %shape, i64 %shape.bytes, i1 false)
  store { i32, i32, ptr, ptr, i64 } { i32 1, i32 0, ptr null, ptr @free, i64 0 }, ptr %block
  %descriptor = getelementptr %managed, ptr %block, i64 0, i32 5
  call void @describe(ptr %descriptor, ptr %data, i32 %dtype, i32 %rank, ptr %own.shape)
  ret ptr %block
fail:
  ret ptr null
}

; Fills in the descriptor of a contiguous tensor on the CPU.
define internal void @describe(ptr %descriptor, ptr %data, i32 %dtype, i32 %rank, ptr %shape) {
  %with.data = insertvalue %tensor { ptr null, i32 1, i32 0, i32 0, i32 0, ptr null, ptr null, i64 0 }, ptr %data, 0
  %with.rank = insertvalue %tensor %with.data, i32 %rank, 3
  %with.dtype = insertvalue %tensor %with.rank, i32 %dtype, 4
  %whole = insertvalue %tensor %with.dtype, ptr %shape, 5
  store %tensor %whole, ptr %descriptor
  ret void
}

; Deletes those of the results that exist, and leaves nulls.
define void @xtir_delete_results(ptr %results, i64 %count) {
entry:
  br label %next
next:
  %number = phi i64 [0, %entry], [%following, %delete]
  %done = icmp eq i64 %number, %count
  br i1 %done, label %finish, label %delete
delete:
  %place = getelementptr ptr, ptr %results, i64 %number
  %result = load ptr, ptr %place
  call void @free(ptr %result)
  store ptr null, ptr %place
  %following = add i64 %number, 1
  br label %next
finish:
  ret void
}
