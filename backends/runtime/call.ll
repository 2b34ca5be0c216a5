; The Python builtins through which compiled code is called.
;
; @xtir_call checks NumPy arrays against a table and calls a kernel, in a tenth of Python's time.
; It only recognizes calls that are like one which `Signature.check` has passed; kernel.py handles the rest.
;
; The table, in 64-bit words: the kernel, NumPy's array type, the size of an object's header, the status of
; a mismatch, the number of arrays, the number of slots, and the slots with the symbolic sizes filled in.
; Then for each array: its slot, its dtype, the flags that it needs, its bytes, its rank and its shape.

; The public fields of an array after its header: data, rank, shape, strides, base, dtype, flags.
%array = type { i64, i32, ptr, ptr, ptr, i64, i32 }
%expected = type { i64, i64, i64, i64, i64, [0 x i64] }
%extent = type { i64, i64, i1 }

declare ptr @PyBytes_AsString(ptr)
declare ptr @PyLong_FromLongLong(i64)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyErr_Occurred()
declare i32 @memcmp(ptr, ptr, i64)

; Runs a kernel without the GIL. Returns its status, or null if a signal handler has raised an exception.
define internal ptr @run_kernel(ptr %kernel, ptr %slots) {
entry:
  call void @begin_call()
  %thread = call ptr @PyEval_SaveThread()
  %status = call i64 %kernel(ptr %slots)
  call void @PyEval_RestoreThread(ptr %thread)
  %fine = icmp eq i64 %status, 0
  br i1 %fine, label %answer, label %failed
failed:
  %exception = call ptr @PyErr_Occurred()
  %own = icmp eq ptr %exception, null
  br i1 %own, label %answer, label %raise
raise:
  ret ptr null
answer:
  %number = call ptr @PyLong_FromLongLong(i64 %status)
  ret ptr %number
}

; Its table has the kernel alone, and its one argument is the bytes of the slots.
define ptr @xtir_enter(ptr %self, ptr %arguments, i64 %given) {
  %table = call ptr @PyBytes_AsString(ptr %self)
  %kernel = load ptr, ptr %table
  %argument = load ptr, ptr %arguments
  %slots = call ptr @PyBytes_AsString(ptr %argument)
  %result = call ptr @run_kernel(ptr %kernel, ptr %slots)
  ret ptr %result
}

define internal i64 @word_at(ptr %table, i64 %number) {
  %place = getelementptr i64, ptr %table, i64 %number
  %word = load i64, ptr %place
  ret i64 %word
}

define internal i1 @is_expected(ptr %fields, ptr %wanted) {
  %array = load %array, ptr %fields
  %short_rank = extractvalue %array %array, 1
  %shape = extractvalue %array %array, 2
  %dtype = extractvalue %array %array, 5
  %short_flags = extractvalue %array %array, 6
  %rank = zext i32 %short_rank to i64
  %flags = zext i32 %short_flags to i64
  %wanted_dtype = call i64 @word_at(ptr %wanted, i64 1)
  %wanted_flags = call i64 @word_at(ptr %wanted, i64 2)
  %wanted_rank = call i64 @word_at(ptr %wanted, i64 4)
  %present = and i64 %flags, %wanted_flags
  %same_dtype = icmp eq i64 %dtype, %wanted_dtype
  %same_flags = icmp eq i64 %present, %wanted_flags
  %same_rank = icmp eq i64 %rank, %wanted_rank
  %same_kind = and i1 %same_dtype, %same_flags
  %alike = and i1 %same_kind, %same_rank
  br i1 %alike, label %compare, label %differs
compare:
  %wanted_shape = getelementptr %expected, ptr %wanted, i64 0, i32 5
  %bytes = mul i64 %rank, 8
  %order = call i32 @memcmp(ptr %shape, ptr %wanted_shape, i64 %bytes)
  %same_shape = icmp eq i32 %order, 0
  ret i1 %same_shape
differs:
  ret i1 false
}

; Whether extent number %last meets an earlier one, with either of the two written.
define internal i1 @overlaps(ptr %extents, i64 %last) {
entry:
  %own_place = getelementptr %extent, ptr %extents, i64 %last
  %own = load %extent, ptr %own_place
  %start = extractvalue %extent %own, 0
  %end = extractvalue %extent %own, 1
  %written = extractvalue %extent %own, 2
  br label %next
next:
  %number = phi i64 [ 0, %entry ], [ %following, %compare ]
  %done = icmp eq i64 %number, %last
  br i1 %done, label %apart, label %compare
compare:
  %place = getelementptr %extent, ptr %extents, i64 %number
  %other = load %extent, ptr %place
  %other_start = extractvalue %extent %other, 0
  %other_end = extractvalue %extent %other, 1
  %other_written = extractvalue %extent %other, 2
  %starts_before = icmp ult i64 %start, %other_end
  %ends_after = icmp ult i64 %other_start, %end
  %meets = and i1 %starts_before, %ends_after
  %matters = or i1 %written, %other_written
  %conflict = and i1 %meets, %matters
  %following = add i64 %number, 1
  br i1 %conflict, label %together, label %next
together:
  ret i1 true
apart:
  ret i1 false
}

define ptr @xtir_call(ptr %self, ptr %arguments, i64 %given) {
entry:
  %table = call ptr @PyBytes_AsString(ptr %self)
  %kernel = load ptr, ptr %table
  %array_type = call i64 @word_at(ptr %table, i64 1)
  %header = call i64 @word_at(ptr %table, i64 2)
  %mismatch = call i64 @word_at(ptr %table, i64 3)
  %count = call i64 @word_at(ptr %table, i64 4)
  %slot_count = call i64 @word_at(ptr %table, i64 5)
  %template = getelementptr i64, ptr %table, i64 6
  %first = getelementptr i64, ptr %template, i64 %slot_count
  %slots = alloca i64, i64 %slot_count
  %extents = alloca %extent, i64 %count
  %slot_bytes = mul i64 %slot_count, 8
  call void @llvm.memcpy.p0.p0.i64(ptr %slots, ptr %template, i64 %slot_bytes, i1 false)
  %counted = icmp eq i64 %given, %count
  br i1 %counted, label %next, label %finish
next:
  %number = phi i64 [ 0, %entry ], [ %following, %record ]
  %wanted = phi ptr [ %first, %entry ], [ %wanted_next, %record ]
  %done = icmp eq i64 %number, %count
  br i1 %done, label %run, label %check_type
check_type:
  %argument = getelementptr ptr, ptr %arguments, i64 %number
  %object = load ptr, ptr %argument
  %fields = getelementptr i8, ptr %object, i64 %header
  %type = call i64 @word_at(ptr %fields, i64 -1)
  %is_array = icmp eq i64 %type, %array_type
  br i1 %is_array, label %check_array, label %finish
check_array:
  %fits = call i1 @is_expected(ptr %fields, ptr %wanted)
  br i1 %fits, label %record, label %finish
record:
  %start = load i64, ptr %fields
  %slot = load i64, ptr %wanted
  %slot_place = getelementptr i64, ptr %slots, i64 %slot
  store i64 %start, ptr %slot_place
  %flags = call i64 @word_at(ptr %wanted, i64 2)
  %bytes = call i64 @word_at(ptr %wanted, i64 3)
  %rank = call i64 @word_at(ptr %wanted, i64 4)
  %end = add i64 %start, %bytes
  %written = icmp ugt i64 %flags, 1  ; more than contiguous
  %with_start = insertvalue %extent poison, i64 %start, 0
  %with_end = insertvalue %extent %with_start, i64 %end, 1
  %whole = insertvalue %extent %with_end, i1 %written, 2
  %extent_place = getelementptr %extent, ptr %extents, i64 %number
  store %extent %whole, ptr %extent_place
  %shared = call i1 @overlaps(ptr %extents, i64 %number)
  %following = add i64 %number, 1
  %wanted_next = getelementptr %expected, ptr %wanted, i64 0, i32 5, i64 %rank
  br i1 %shared, label %finish, label %next
run:
  %result = call ptr @run_kernel(ptr %kernel, ptr %slots)
  ret ptr %result
finish:
  %answer = call ptr @PyLong_FromLongLong(i64 %mismatch)
  ret ptr %answer
}
