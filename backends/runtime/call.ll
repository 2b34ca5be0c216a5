; The Python builtins through which compiled code is called.
;
; @xtir_call describes NumPy arrays and numbers to an entry, and makes arrays of its results. It gives a tuple of
; those, or else the outcome as a number. It refuses whatever is not plainly of the right dtype, for `Signature`
; to convert or to explain. native.py makes its table.

; The entry, its constants, the size of an object's header, NumPy's array type, that of the results, what
; raises a failure, the numbers of arguments and of results, and the type of a result's owner. A row follows for
; each argument and each result.
%table = type { ptr, ptr, i64, ptr, ptr, ptr, i64, i64, ptr }
; NumPy's dtype, DLPack's, the flags that an argument needs, and the argument that a result borrows or -1.
; Then Python's type of the numbers that may stand for the argument, if any, and the range of an int.
%row = type { ptr, i32, i32, i64, ptr, i64, i64 }
; The public fields of an array after its header: data, rank, shape, strides, base, dtype, flags.
%array = type { ptr, i32, ptr, ptr, ptr, ptr, i32 }
; XtirCall: constants, launch, depth, detail.
%call = type { ptr, i64, i64, i64 }

declare ptr @PyBytes_AsString(ptr)
declare ptr @PyErr_Occurred()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyEval_SaveThread()
declare double @PyFloat_AsDouble(ptr)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
declare ptr @PyLong_FromLongLong(i64)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare ptr @PyObject_Init(ptr, ptr)
declare ptr @PyTuple_New(i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
declare i32 @PyType_IsSubtype(ptr, ptr)
declare void @Py_DecRef(ptr)
declare void @Py_IncRef(ptr)
declare ptr @PyArray_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)
declare i32 @PyArray_SetBaseObject(ptr, ptr)

@two_numbers = internal constant [3 x i8] c"LL\00"

; Whether a signal handler has raised an exception in code that failed.
define internal i1 @is_interrupted() {
  %exception = call ptr @PyErr_Occurred()
  %raised = icmp ne ptr %exception, null
  ret i1 %raised
}

; Launches one kernel. Its table has the kernel alone, and its argument is the bytes of the slots.
define ptr @xtir_launch(ptr %self, ptr %arguments, i64 %given) {
entry:
  %table = call ptr @PyBytes_AsString(ptr %self)
  %kernel = load ptr, ptr %table
  %argument = load ptr, ptr %arguments
  %slots = call ptr @PyBytes_AsString(ptr %argument)
  call void @begin_call()
  %thread = call ptr @PyEval_SaveThread()
  %status = call i64 %kernel(ptr %slots)
  call void @PyEval_RestoreThread(ptr %thread)
  %interrupted = call i1 @is_interrupted()
  br i1 %interrupted, label %raise, label %answer
raise:
  ret ptr null
answer:
  %number = call ptr @PyLong_FromLongLong(i64 %status)
  ret ptr %number
}

; Puts a Python number in %word as the row's dtype, and tells whether it fits.
define internal i1 @store_number(ptr %object, ptr %word, %row %row) {
entry:
  %overflow.ptr = alloca i32
  %code = extractvalue %row %row, 1
  switch i32 %code, label %integer [
    i32 u0x12002, label %float32
    i32 u0x14002, label %float64
  ]
float32:
  %wide = call double @PyFloat_AsDouble(ptr %object)
  %narrow = fptrunc double %wide to float
  store float %narrow, ptr %word
  ret i1 true
float64:
  %real = call double @PyFloat_AsDouble(ptr %object)
  store double %real, ptr %word
  ret i1 true
integer:
  %whole = call i64 @PyLong_AsLongLongAndOverflow(ptr %object, ptr %overflow.ptr)
  store i64 %whole, ptr %word  ; a narrower dtype has the low bytes
  %overflow = load i32, ptr %overflow.ptr
  %low = extractvalue %row %row, 5
  %high = extractvalue %row %row, 6
  %exact = icmp eq i32 %overflow, 0
  %above = icmp sge i64 %whole, %low
  %below = icmp sle i64 %whole, %high
  %inside = and i1 %above, %below
  %fits = and i1 %exact, %inside
  ret i1 %fits
}

; Fills in the descriptor if the object fits its row, and tells whether it does. A number goes in %word.
define internal i1 @describe_argument(ptr %object, ptr %descriptor, ptr %word, ptr %row.ptr, ptr %table.ptr) {
entry:
  %table = load %table, ptr %table.ptr
  %header = extractvalue %table %table, 2
  %array.type = extractvalue %table %table, 3
  %row = load %row, ptr %row.ptr
  %code = extractvalue %row %row, 1
  %fields = getelementptr i8, ptr %object, i64 %header
  %type.ptr = getelementptr ptr, ptr %fields, i64 -1
  %type = load ptr, ptr %type.ptr
  %exact = icmp eq ptr %type, %array.type
  br i1 %exact, label %compare, label %other
other:
  %number.type = extractvalue %row %row, 4
  %is.number = icmp eq ptr %type, %number.type
  br i1 %is.number, label %number, label %derived
number:
  call void @describe(ptr %descriptor, ptr %word, i32 %code, i32 0, ptr null)
  %stored = call i1 @store_number(ptr %object, ptr %word, %row %row)
  ret i1 %stored
derived:
  %subtype = call i32 @PyType_IsSubtype(ptr %type, ptr %array.type)
  %is.array = icmp ne i32 %subtype, 0
  br i1 %is.array, label %compare, label %differs
compare:
  %array = load %array, ptr %fields
  %data = extractvalue %array %array, 0
  %rank = extractvalue %array %array, 1
  %shape = extractvalue %array %array, 2
  %dtype = extractvalue %array %array, 5
  %flags = extractvalue %array %array, 6
  %wanted.dtype = extractvalue %row %row, 0
  %wanted.flags = extractvalue %row %row, 2
  call void @describe(ptr %descriptor, ptr %data, i32 %code, i32 %rank, ptr %shape)
  %present = and i32 %flags, %wanted.flags
  %same.flags = icmp eq i32 %present, %wanted.flags
  %same.dtype = icmp eq ptr %dtype, %wanted.dtype
  %fits = and i1 %same.flags, %same.dtype
  ret i1 %fits
differs:
  ret i1 false
}

; A reference to what keeps the data of a result alive. It takes the result over. New data is owned by the result's
; own block, made into an object that `free` destroys: that needs none of this code, which may be unloaded by then.
define internal ptr @owner_of(ptr %result, i64 %source, ptr %owner.type, ptr %arguments) {
entry:
  %is.new = icmp slt i64 %source, 0
  br i1 %is.new, label %own, label %borrow
own:
  %owner = call ptr @PyObject_Init(ptr %result, ptr %owner.type)
  ret ptr %owner
borrow:
  %argument.ptr = getelementptr ptr, ptr %arguments, i64 %source
  %argument = load ptr, ptr %argument.ptr
  call void @Py_IncRef(ptr %argument)
  call void @free(ptr %result)
  ret ptr %argument
}

; An array of the shape that the result itself gives, or null. It takes the result over.
define internal ptr @array_of(ptr %result, ptr %row.ptr, ptr %table.ptr, ptr %arguments) {
entry:
  %table = load %table, ptr %table.ptr
  %type = extractvalue %table %table, 4
  %owner.type = extractvalue %table %table, 8
  %descriptor = getelementptr %managed, ptr %result, i64 0, i32 5
  %tensor = load %tensor, ptr %descriptor
  %data = extractvalue %tensor %tensor, 0
  %rank = extractvalue %tensor %tensor, 3
  %shape = extractvalue %tensor %tensor, 5
  %row = load %row, ptr %row.ptr
  %dtype = extractvalue %row %row, 0
  %source = extractvalue %row %row, 3
  call void @Py_IncRef(ptr %dtype)
  %array = call ptr @PyArray_NewFromDescr(  ; 1024 makes it writeable
    ptr %type, ptr %dtype, i32 %rank, ptr %shape, ptr null, ptr %data, i32 1024, ptr null)
  %missing = icmp eq ptr %array, null
  br i1 %missing, label %delete, label %attach
delete:
  call void @free(ptr %result)
  ret ptr null
attach:
  %owner = call ptr @owner_of(ptr %result, i64 %source, ptr %owner.type, ptr %arguments)
  %status = call i32 @PyArray_SetBaseObject(ptr %array, ptr %owner)
  %attached = icmp eq i32 %status, 0
  br i1 %attached, label %answer, label %drop
drop:
  call void @Py_DecRef(ptr %array)
  ret ptr null
answer:
  ret ptr %array
}

; A tuple of arrays, or null. It takes the results over.
define internal ptr @tuple_of(ptr %results, i64 %count, ptr %rows, ptr %table.ptr, ptr %arguments) {
entry:
  %tuple = call ptr @PyTuple_New(i64 %count)
  %no.tuple = icmp eq ptr %tuple, null
  br i1 %no.tuple, label %fail, label %next
next:
  %number = phi i64 [0, %entry], [%following, %convert]
  %done = icmp eq i64 %number, %count
  br i1 %done, label %answer, label %convert
convert:
  %place = getelementptr ptr, ptr %results, i64 %number
  %result = load ptr, ptr %place
  store ptr null, ptr %place
  %row = getelementptr %row, ptr %rows, i64 %number
  %array = call ptr @array_of(ptr %result, ptr %row, ptr %table.ptr, ptr %arguments)
  call i32 @PyTuple_SetItem(ptr %tuple, i64 %number, ptr %array)
  %following = add i64 %number, 1
  %no.array = icmp eq ptr %array, null
  br i1 %no.array, label %fail, label %next
fail:
  call void @xtir_delete_results(ptr %results, i64 %count)
  call void @Py_DecRef(ptr %tuple)
  ret ptr null
answer:
  ret ptr %tuple
}

define ptr @xtir_call(ptr %self, ptr %arguments, i64 %given) {
entry:
  %table.ptr = call ptr @PyBytes_AsString(ptr %self)
  %table = load %table, ptr %table.ptr
  %function = extractvalue %table %table, 0
  %constants = extractvalue %table %table, 1
  %raise = extractvalue %table %table, 5
  %count = extractvalue %table %table, 6
  %result.count = extractvalue %table %table, 7
  %rows = getelementptr %table, ptr %table.ptr, i64 1
  %call = alloca %call
  %descriptors = alloca %tensor, i64 %count
  %words = alloca i64, i64 %count
  %results = alloca ptr, i64 %result.count
  %counted = icmp eq i64 %given, %count
  br i1 %counted, label %next, label %refuse
next:
  %number = phi i64 [0, %entry], [%following, %describe]
  %row = getelementptr %row, ptr %rows, i64 %number
  %done = icmp eq i64 %number, %count
  br i1 %done, label %run, label %describe
describe:
  %argument.ptr = getelementptr ptr, ptr %arguments, i64 %number
  %argument = load ptr, ptr %argument.ptr
  %descriptor = getelementptr %tensor, ptr %descriptors, i64 %number
  %word = getelementptr i64, ptr %words, i64 %number
  %fits = call i1 @describe_argument(ptr %argument, ptr %descriptor, ptr %word, ptr %row, ptr %table.ptr)
  %following = add i64 %number, 1
  br i1 %fits, label %next, label %refuse
run:
  store ptr %constants, ptr %call
  call void @begin_call()
  %thread = call ptr @PyEval_SaveThread()
  %outcome = call i64 %function(ptr %call, ptr %descriptors, i64 %count, ptr %results)
  call void @PyEval_RestoreThread(ptr %thread)
  switch i64 %outcome, label %refuse [
    i64 0, label %answer  ; XTIR_DONE
    i64 3, label %failed  ; XTIR_FAILED
  ]
answer:
  %tuple = call ptr @tuple_of(ptr %results, i64 %result.count, ptr %row, ptr %table.ptr, ptr %arguments)
  ret ptr %tuple
refuse:
  %reason = phi i64 [1, %entry], [1, %describe], [%outcome, %run]  ; XTIR_REFUSED, or what the entry said
  %reason.object = call ptr @PyLong_FromLongLong(i64 %reason)
  ret ptr %reason.object
failed:
  %interrupted = call i1 @is_interrupted()
  br i1 %interrupted, label %pass.on, label %explain
pass.on:
  ret ptr null
explain:
  %state = load %call, ptr %call
  %launch = extractvalue %call %state, 1
  %status = extractvalue %call %state, 3
  %raised = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %raise, ptr @two_numbers, i64 %status, i64 %launch)
  ret ptr %raised
}
