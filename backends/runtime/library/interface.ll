; The C interface of a library. interface.h declares it, and tables.py makes the @model that it reads.
; Each function here that is not internal is renamed for the model, as from xtir_open to xtir_net_open.

; The number of functions and those; the same for the names that they are called by, and for the builds.
%model = type { i32, ptr, i64, ptr, i64, ptr }
; XtirFunction: name, the numbers of parameters and of results, and their XtirTensorInfo.
%function = type { ptr, i32, i32, ptr, ptr }
; XtirTensorInfo: name, dtype's name, dtype, rank, shape, extents as text, whether it is written.
%info = type { ptr, ptr, i32, i32, ptr, ptr, i32 }
; A name, the number of its function, and a %wording for each parameter.
%name = type { ptr, i64, ptr }
; A parameter's shape, and what else a refusal says of it.
%wording = type { ptr, ptr }
; The code for one CPU: its name, the number of requirements and those, its constants, and its entries.
%build = type { ptr, i64, ptr, ptr, ptr }
; A feature's name, the arguments of @feature_word, and the bits that the word must have.
%requirement = type { ptr, i32, i32, i32, i64 }
; An entry, and the failures of its callee.
%entry = type { ptr, ptr }
; A position, a text, the failures of the kernel if it is a launch, and whether it checks bounds.
%failure = type { ptr, ptr, ptr, i64 }

@state_mutex = internal global [16 x i64] zeroinitializer, align 64  ; on Linux, zeros are a free mutex
@opens = internal global i64 0
@watches_forks = internal global i1 false
@chosen = internal global ptr null  ; the build, while the model is open
@calls = internal global i64 0, align 128  ; that are running
@error = internal thread_local global [1024 x i8] zeroinitializer

@threads_variable = private constant [17 x i8] c"XTIR_NUM_THREADS\00"
@quota_file = private constant [23 x i8] c"/sys/fs/cgroup/cpu.max\00"
@quota_format = private constant [8 x i8] c"%ld %ld\00"
@reading = private constant [3 x i8] c"re\00"
@number_format = private constant [9 x i8] c" %3ld %c\00"
@blank_format = private constant [4 x i8] c" %c\00"
@dtype_kinds = internal constant [7 x ptr] [ptr @int, ptr @uint, ptr @float, ptr null, ptr @bfloat, ptr @complex, ptr null]
@int = private constant [6 x i8] c"int%d\00"
@uint = private constant [7 x i8] c"uint%d\00"
@float = private constant [8 x i8] c"float%d\00"
@bfloat = private constant [9 x i8] c"bfloat%d\00"
@complex = private constant [10 x i8] c"complex%d\00"
@bool = private constant [5 x i8] c"bool\00"
@other_dtype = private constant [29 x i8] c"{code %d, %d bits, %d lanes}\00"
@text = private constant [3 x i8] c"%s\00"
@first_extent = private constant [4 x i8] c"%ld\00"
@next_extent = private constant [6 x i8] c", %ld\00"
@not_open = private constant [22 x i8] c"the model is not open\00"
@old_cpu = private constant [83 x i8] c"this CPU lacks %s, which the code for %s needs; compile the model for an older CPU\00"
@bad_variable = private constant [58 x i8] c"XTIR_NUM_THREADS must be a number from 1 to 256, not '%s'\00"
@bad_threads = private constant [52 x i8] c"the number of threads must be from 1 to 256, not %d\00"
@other_pool = private constant [88 x i8] c"the pool is of another version of xtir; open the model with NULL, for a pool of its own\00"
@no_resources = private constant [70 x i8] c"the system has no memory or no thread-specific key left for the model\00"
@no_name = private constant [33 x i8] c"the name of the function is null\00"
@no_function = private constant [26 x i8] c"there is no function '%s'\00"
@wrong_count = private constant [30 x i8] c"%s takes %d arguments, not %d\00"
@wrong_results = private constant [28 x i8] c"%s gives %d results, not %d\00"
@no_arguments = private constant [29 x i8] c"the arguments of %s are null\00"
@no_places = private constant [42 x i8] c"the places for the results of %s are null\00"
@subject = private constant [19 x i8] c"argument %s of %s \00"
@wrong_device = private constant [57 x i8] c"must be in the memory of the CPU, but has device type %d\00"
@wrong_dtype = private constant [35 x i8] c"must have dtype %s, but has dtype \00"
@wrong_rank = private constant [36 x i8] c"must have shape %s, but has %d axes\00"
@null_shape = private constant [17 x i8] c"has a null shape\00"
@null_data = private constant [14 x i8] c"has null data\00"
@impossible_shape = private constant [56 x i8] c"has a negative extent, or more elements than any memory\00"
@wrong_layout = private constant [38 x i8] c"must be contiguous in row-major order\00"
@overlapping = private constant [55 x i8] c"is written, and overlaps another argument; pass a copy\00"
@wrong_shape = private constant [36 x i8] c"must have shape %s, but has shape (\00"
@shape_end = private constant [4 x i8] c")%s\00"
@wrong_value = private constant [20 x i8] c"has a wrong value%s\00"
@no_result = private constant [75 x i8] c"result %s of %s would have a negative extent, or there is no memory for it\00"
@out_of_bounds = private constant [32 x i8] c"index %ld is out of bounds for \00"
@interrupted = private constant [25 x i8] c"the call was interrupted\00"

declare i32 @fclose(ptr)
declare ptr @fopen(ptr, ptr)
declare i32 @fscanf(ptr, ptr, ...)
declare ptr @getenv(ptr)
declare i32 @pthread_atfork(ptr, ptr, ptr)
declare i32 @sched_getaffinity(i32, i64, ptr)
declare i32 @sscanf(ptr, ptr, ...)
declare i32 @strcmp(ptr, ptr)
declare i64 @strlen(ptr)
declare i32 @usleep(i32)
declare i32 @vsnprintf(ptr, i64, ptr, ptr)

; Errors

define ptr @xtir_last_error() {
  %error = call ptr @llvm.threadlocal.address.p0(ptr @error)
  ret ptr %error
}

; Writes as printf does, after the first %kept bytes of the error. What has no room is cut off.
define internal void @write_error(i64 %kept, ptr %format, ptr %list) {
  %error = call ptr @llvm.threadlocal.address.p0(ptr @error)
  %end = getelementptr i8, ptr %error, i64 %kept
  %room = sub i64 1024, %kept
  call i32 @vsnprintf(ptr %end, i64 %room, ptr %format, ptr %list)
  ret void
}

; Starts a new error.
define internal void @say(ptr %format, ...) {
  %list = alloca [4 x i64]
  call void @llvm.va_start.p0(ptr %list)
  call void @write_error(i64 0, ptr %format, ptr %list)
  call void @llvm.va_end.p0(ptr %list)
  ret void
}

; Adds to it.
define internal void @add(ptr %format, ...) {
  %list = alloca [4 x i64]
  %error = call ptr @llvm.threadlocal.address.p0(ptr @error)
  %kept = call i64 @strlen(ptr %error)
  call void @llvm.va_start.p0(ptr %list)
  call void @write_error(i64 %kept, ptr %format, ptr %list)
  call void @llvm.va_end.p0(ptr %list)
  ret void
}

define internal void @add_dtype(i32 %dtype) {
entry:
  %code = and i32 %dtype, 255
  %upper = lshr i32 %dtype, 8
  %bits = and i32 %upper, 255
  %lanes = lshr i32 %dtype, 16
  %is.bool = icmp eq i32 %dtype, u0x10806
  br i1 %is.bool, label %bool, label %classify
bool:
  call void (ptr, ...) @add(ptr @bool)
  ret void
classify:
  %row = call i32 @llvm.umin.i32(i32 %code, i32 6)
  %format.ptr = getelementptr ptr, ptr @dtype_kinds, i32 %row
  %format = load ptr, ptr %format.ptr
  %known = icmp ne ptr %format, null
  %single = icmp eq i32 %lanes, 1
  %usual = and i1 %known, %single
  br i1 %usual, label %named, label %numbered
named:
  call void (ptr, ...) @add(ptr %format, i32 %bits)
  ret void
numbered:
  call void (ptr, ...) @add(ptr @other_dtype, i32 %code, i32 %bits, i32 %lanes)
  ret void
}

define internal void @add_extents(i32 %rank, ptr %shape) {
entry:
  br label %next
next:
  %axis = phi i32 [0, %entry], [%following, %write]
  %format = phi ptr [@first_extent, %entry], [@next_extent, %write]
  %done = icmp eq i32 %axis, %rank
  br i1 %done, label %finish, label %write
write:
  %extent.ptr = getelementptr i64, ptr %shape, i32 %axis
  %extent = load i64, ptr %extent.ptr
  call void (ptr, ...) @add(ptr %format, i64 %extent)
  %following = add i32 %axis, 1
  br label %next
finish:
  ret void
}

; Starts an error about an argument.
define internal void @blame(ptr %function, ptr %info) {
  %function.name = load ptr, ptr %function
  %name = load ptr, ptr %info
  call void (ptr, ...) @say(ptr @subject, ptr %name, ptr %function.name)
  ret void
}

; Opening and closing

; The name of a feature that the build needs and this CPU lacks, or null.
define internal ptr @missing_feature(ptr %build.ptr) {
entry:
  %build = load %build, ptr %build.ptr
  %count = extractvalue %build %build, 1
  %requirements = extractvalue %build %build, 2
  br label %next
next:
  %number = phi i64 [0, %entry], [%following, %test]
  %done = icmp eq i64 %number, %count
  br i1 %done, label %none, label %test
test:
  %requirement.ptr = getelementptr %requirement, ptr %requirements, i64 %number
  %requirement = load %requirement, ptr %requirement.ptr
  %leaf = extractvalue %requirement %requirement, 1
  %subleaf = extractvalue %requirement %requirement, 2
  %register = extractvalue %requirement %requirement, 3
  %bits = extractvalue %requirement %requirement, 4
  %word = call i64 @feature_word(i32 %leaf, i32 %subleaf, i32 %register)
  %present = and i64 %word, %bits
  %met = icmp eq i64 %present, %bits
  %following = add i64 %number, 1
  br i1 %met, label %next, label %missing
missing:
  %name = extractvalue %requirement %requirement, 0
  ret ptr %name
none:
  ret ptr null
}

; The first build that this CPU can run; or null, with an error.
define internal ptr @choose_build() {
entry:
  %model = load %model, ptr @model
  %count = extractvalue %model %model, 4
  %builds = extractvalue %model %model, 5
  br label %try
try:
  %number = phi i64 [0, %entry], [%following, %next]
  %build = getelementptr %build, ptr %builds, i64 %number
  %feature = call ptr @missing_feature(ptr %build)
  %fits = icmp eq ptr %feature, null
  br i1 %fits, label %found, label %next
next:
  %following = add i64 %number, 1
  %more = icmp ult i64 %following, %count
  br i1 %more, label %try, label %none
none:
  %cpu = load ptr, ptr %build
  call void (ptr, ...) @say(ptr @old_cpu, ptr %feature, ptr %cpu)
  ret ptr null
found:
  ret ptr %build
}

; The CPUs that a container's quota is worth, or 256.
define internal i64 @cpu_quota() {
entry:
  %quota.ptr = alloca i64
  %period.ptr = alloca i64
  %file = call ptr @fopen(ptr @quota_file, ptr @reading)
  %absent = icmp eq ptr %file, null
  br i1 %absent, label %unlimited, label %read
read:
  %fields = call i32 (ptr, ptr, ...) @fscanf(ptr %file, ptr @quota_format, ptr %quota.ptr, ptr %period.ptr)
  call i32 @fclose(ptr %file)
  %limited = icmp eq i32 %fields, 2
  br i1 %limited, label %divide, label %unlimited
divide:
  %quota = load i64, ptr %quota.ptr
  %period = load i64, ptr %period.ptr
  %less = sub i64 %quota, 1
  %whole = udiv i64 %less, %period
  %rounded = add i64 %whole, 1
  %capped = call i64 @llvm.umin.i64(i64 %rounded, i64 256)
  ret i64 %capped
unlimited:
  ret i64 256
}

define internal i64 @usable_cpus() {
  %mask.ptr = alloca [128 x i64]
  call void @llvm.memset.p0.i64(ptr %mask.ptr, i8 0, i64 1024, i1 false)
  call i32 @sched_getaffinity(i32 0, i64 1024, ptr %mask.ptr)
  %allowed = call i64 @count_bits(ptr %mask.ptr, i64 128)
  %some = call i64 @llvm.umax.i64(i64 %allowed, i64 1)
  %quota = call i64 @cpu_quota()
  %count = call i64 @llvm.umin.i64(i64 %some, i64 %quota)
  ret i64 %count
}

define internal i64 @count_bits(ptr %words, i64 %count) {
entry:
  br label %next
next:
  %number = phi i64 [0, %entry], [%following, %next]
  %before = phi i64 [0, %entry], [%total, %next]
  %word.ptr = getelementptr i64, ptr %words, i64 %number
  %word = load i64, ptr %word.ptr
  %bits = call i64 @llvm.ctpop.i64(i64 %word)
  %total = add i64 %before, %bits
  %following = add i64 %number, 1
  %more = icmp ult i64 %following, %count
  br i1 %more, label %next, label %done
done:
  ret i64 %total
}

; As `thread_count` in Python: XTIR_NUM_THREADS, or else the CPUs that this process may use. Or 0, with an error.
define internal i64 @default_threads() {
entry:
  %count.ptr = alloca i64
  %letter = alloca i8
  store i64 0, ptr %count.ptr
  %text = call ptr @getenv(ptr @threads_variable)
  %unset = icmp eq ptr %text, null
  br i1 %unset, label %detect, label %look
look:
  %letters = call i32 (ptr, ptr, ...) @sscanf(ptr %text, ptr @blank_format, ptr %letter)
  %blank = icmp ne i32 %letters, 1
  br i1 %blank, label %detect, label %read
read:
  %fields = call i32 (ptr, ptr, ...) @sscanf(ptr %text, ptr @number_format, ptr %count.ptr, ptr %letter)
  %count = load i64, ptr %count.ptr
  %alone = icmp eq i32 %fields, 1
  %workers = sub i64 %count, 1
  %in.range = icmp ult i64 %workers, 256
  %good = and i1 %alone, %in.range
  br i1 %good, label %given, label %bad
given:
  ret i64 %count
bad:
  call void (ptr, ...) @say(ptr @bad_variable, ptr %text)
  ret i64 0
detect:
  %cpus = call i64 @usable_cpus()
  ret i64 %cpus
}

; The child of a fork has only the thread that forked.
define internal void @reset_in_child() {
entry:
  call i32 @pthread_mutex_init(ptr @state_mutex, ptr null)
  store i64 0, ptr @calls
  call void @xtir_reset_workspace()
  %main = load i64, ptr @main_thread
  %self = call i64 @pthread_self()
  %in.python = icmp ne i64 %main, 0
  %new.main = select i1 %in.python, i64 %self, i64 0
  store i64 %new.main, ptr @main_thread
  %pool = load ptr, ptr @pool
  %has.pool = icmp ne ptr %pool, null
  br i1 %has.pool, label %reset, label %done
reset:
  call void @xtir_reset_threads()
  br label %done
done:
  ret void
}

define internal void @watch_forks() {
entry:
  %watches = load i1, ptr @watches_forks
  br i1 %watches, label %done, label %register
register:
  call i32 @pthread_atfork(ptr null, ptr null, ptr @reset_in_child)
  store i1 true, ptr @watches_forks
  br label %done
done:
  ret void
}

; What the first of several opens does. It tells whether it could, and else leaves an error.
define internal i1 @start(ptr %shared) {
entry:
  %build = call ptr @choose_build()
  %unfit = icmp eq ptr %build, null
  br i1 %unfit, label %fail, label %which.pool
which.pool:
  %is.own = icmp eq ptr %shared, null
  br i1 %is.own, label %count, label %compare
count:
  %default = call i64 @default_threads()
  %uncounted = icmp eq i64 %default, 0
  br i1 %uncounted, label %fail, label %workspace
compare:
  %found = load i64, ptr %shared
  %wanted = load i64, ptr @pool_version
  %alike = icmp eq i64 %found, %wanted
  br i1 %alike, label %workspace, label %unlike
unlike:
  call void (ptr, ...) @say(ptr @other_pool)
  br label %fail
workspace:
  %threads = phi i64 [%default, %count], [0, %compare]
  %error = call i32 @xtir_start_workspace()
  %started = icmp eq i32 %error, 0
  br i1 %started, label %join, label %exhausted
join:
  %pool = call ptr @xtir_join_pool(ptr %shared, i64 %threads)
  %joined = icmp ne ptr %pool, null
  br i1 %joined, label %ready, label %undo
ready:
  call void @watch_forks()
  store atomic ptr %build, ptr @chosen seq_cst, align 8
  ret i1 true
undo:
  call void @stop_workspace()
  br label %exhausted
exhausted:
  call void (ptr, ...) @say(ptr @no_resources)
  br label %fail
fail:
  ret i1 false
}

; What the last close does. A call counts itself and then reads @chosen, so one of the two sees the other.
define internal void @stop() {
entry:
  store atomic ptr null, ptr @chosen seq_cst, align 8
  br label %look
look:
  %calls = load atomic i64, ptr @calls seq_cst, align 8
  %quiet = icmp eq i64 %calls, 0
  br i1 %quiet, label %free, label %wait
wait:
  call i32 @usleep(i32 100)
  br label %look
free:
  call void @leave_pool()
  call void @stop_workspace()
  ret void
}

; The build, which stays open until @leave; or null, with an error, and then there is nothing to leave.
define internal ptr @enter() {
entry:
  %early = load atomic ptr, ptr @chosen monotonic, align 8  ; so that calls in vain cannot hold up a close
  %closing = icmp eq ptr %early, null
  br i1 %closing, label %refuse, label %count
count:
  atomicrmw add ptr @calls, i64 1 seq_cst
  %build = load atomic ptr, ptr @chosen seq_cst, align 8
  %closed = icmp eq ptr %build, null
  br i1 %closed, label %undo, label %done
done:
  ret ptr %build
undo:
  call void @leave()
  br label %refuse
refuse:
  call void (ptr, ...) @say(ptr @not_open)
  ret ptr null
}

define internal void @leave() {
  atomicrmw sub ptr @calls, i64 1 seq_cst
  ret void
}

define i32 @xtir_version() {
  ret i32 1  ; XTIR_INTERFACE_VERSION
}

define i32 @xtir_open(ptr %shared) {
entry:
  call i32 @pthread_mutex_lock(ptr @state_mutex)
  %opens = load i64, ptr @opens
  %first = icmp eq i64 %opens, 0
  br i1 %first, label %start, label %count
start:
  %started = call i1 @start(ptr %shared)
  br i1 %started, label %count, label %done
count:
  %more = add i64 %opens, 1
  store i64 %more, ptr @opens
  br label %done
done:
  %status = phi i32 [0, %count], [4, %start]  ; XTIR_DONE or XTIR_UNAVAILABLE
  call i32 @pthread_mutex_unlock(ptr @state_mutex)
  ret i32 %status
}

define i32 @xtir_close() {
entry:
  call i32 @pthread_mutex_lock(ptr @state_mutex)
  %opens = load i64, ptr @opens
  switch i64 %opens, label %count [
    i64 0, label %refuse
    i64 1, label %stop
  ]
refuse:
  call void (ptr, ...) @say(ptr @not_open)
  br label %done
stop:
  call void @stop()
  br label %count
count:
  %fewer = sub i64 %opens, 1
  store i64 %fewer, ptr @opens
  br label %done
done:
  %status = phi i32 [0, %count], [4, %refuse]
  call i32 @pthread_mutex_unlock(ptr @state_mutex)
  ret i32 %status
}

define ptr @xtir_pool() {
entry:
  %build = call ptr @enter()
  %closed = icmp eq ptr %build, null
  br i1 %closed, label %none, label %read
read:
  %pool = load ptr, ptr @pool
  call void @leave()
  ret ptr %pool
none:
  ret ptr null
}

define ptr @xtir_cpu() {
entry:
  %build = call ptr @enter()
  %closed = icmp eq ptr %build, null
  br i1 %closed, label %none, label %read
read:
  %name = load ptr, ptr %build
  call void @leave()
  ret ptr %name
none:
  ret ptr null
}

define i32 @xtir_set_threads(i32 %count) {
entry:
  %workers = sub i32 %count, 1
  %in.range = icmp ult i32 %workers, 256
  br i1 %in.range, label %enter, label %refuse
refuse:
  call void (ptr, ...) @say(ptr @bad_threads, i32 %count)
  ret i32 1  ; XTIR_REFUSED
enter:
  %build = call ptr @enter()
  %closed = icmp eq ptr %build, null
  br i1 %closed, label %unavailable, label %resize
resize:
  %threads = zext i32 %count to i64
  call void @resize_pool(i64 %threads)
  call void @leave()
  ret i32 0
unavailable:
  ret i32 4
}

; Calls

define ptr @xtir_function(i32 %number) {
  %model = load %model, ptr @model
  %count = extractvalue %model %model, 0
  %functions = extractvalue %model %model, 1
  %exists = icmp ult i32 %number, %count
  %function = getelementptr %function, ptr %functions, i32 %number
  %answer = select i1 %exists, ptr %function, ptr null
  ret ptr %answer
}

; The %name with this text; or null, with an error.
define internal ptr @find_name(ptr %text) {
entry:
  %model = load %model, ptr @model
  %count = extractvalue %model %model, 2
  %names = extractvalue %model %model, 3
  %is.null = icmp eq ptr %text, null
  br i1 %is.null, label %null, label %next
next:
  %number = phi i64 [0, %entry], [%following, %compare]
  %done = icmp eq i64 %number, %count
  br i1 %done, label %unknown, label %compare
compare:
  %name = getelementptr %name, ptr %names, i64 %number
  %own = load ptr, ptr %name
  %order = call i32 @strcmp(ptr %own, ptr %text)
  %same = icmp eq i32 %order, 0
  %following = add i64 %number, 1
  br i1 %same, label %found, label %next
found:
  ret ptr %name
null:
  call void (ptr, ...) @say(ptr @no_name)
  ret ptr null
unknown:
  call void (ptr, ...) @say(ptr @no_function, ptr %text)
  ret ptr null
}

; Whether an argument has its parameter's form, and no null where the entry would read. If not, there is an error.
define internal i1 @check_argument(ptr %descriptor, ptr %function, ptr %info.ptr, ptr %wording) {
entry:
  %info = load %info, ptr %info.ptr
  %wanted.dtype = extractvalue %info %info, 2
  %wanted.rank = extractvalue %info %info, 3
  %tensor = load %tensor, ptr %descriptor
  %data = extractvalue %tensor %tensor, 0
  %device = extractvalue %tensor %tensor, 1
  %rank = extractvalue %tensor %tensor, 3
  %dtype = extractvalue %tensor %tensor, 4
  %shape = extractvalue %tensor %tensor, 5
  %on.host = call i1 @is_on_host(i32 %device)
  br i1 %on.host, label %dtype.test, label %device.wrong
dtype.test:
  %same.dtype = icmp eq i32 %dtype, %wanted.dtype
  br i1 %same.dtype, label %rank.test, label %dtype.wrong
rank.test:
  %same.rank = icmp eq i32 %rank, %wanted.rank
  br i1 %same.rank, label %shape.test, label %rank.wrong
shape.test:
  %has.axes = icmp ne i32 %rank, 0
  %shape.is.null = icmp eq ptr %shape, null
  %lacks.shape = and i1 %has.axes, %shape.is.null
  br i1 %lacks.shape, label %wrong, label %extents.test
extents.test:
  %bytes = call i64 @byte_count(i32 %dtype, i32 %rank, ptr %shape)
  switch i64 %bytes, label %data.test [
    i64 -1, label %wrong
    i64 0, label %right
  ]
data.test:
  %lacks.data = icmp eq ptr %data, null
  br i1 %lacks.data, label %wrong, label %layout.test
layout.test:
  %strides = extractvalue %tensor %tensor, 6
  %contiguous = call i1 @is_row_major(i32 %rank, ptr %shape, ptr %strides)
  br i1 %contiguous, label %right, label %wrong
right:
  ret i1 true
device.wrong:
  call void @blame(ptr %function, ptr %info.ptr)
  call void (ptr, ...) @add(ptr @wrong_device, i32 %device)
  ret i1 false
dtype.wrong:
  %dtype.name = extractvalue %info %info, 1
  call void @blame(ptr %function, ptr %info.ptr)
  call void (ptr, ...) @add(ptr @wrong_dtype, ptr %dtype.name)
  call void @add_dtype(i32 %dtype)
  ret i1 false
rank.wrong:
  %shape.text = load ptr, ptr %wording
  call void @blame(ptr %function, ptr %info.ptr)
  call void (ptr, ...) @add(ptr @wrong_rank, ptr %shape.text, i32 %rank)
  ret i1 false
wrong:
  %problem = phi ptr [@null_shape, %shape.test], [@impossible_shape, %extents.test], [@null_data, %data.test],
                     [@wrong_layout, %layout.test]
  call void @blame(ptr %function, ptr %info.ptr)
  call void (ptr, ...) @add(ptr %problem)
  ret i1 false
}

; Whether the entry can be called with these. If not, there is an error.
define internal i1 @check_call(ptr %function.ptr, ptr %wordings, ptr %arguments, i32 %count, ptr %results, i32 %places) {
entry:
  %function = load %function, ptr %function.ptr
  %name = extractvalue %function %function, 0
  %wanted.count = extractvalue %function %function, 1
  %wanted.places = extractvalue %function %function, 2
  %parameters = extractvalue %function %function, 3
  %same.count = icmp eq i32 %count, %wanted.count
  br i1 %same.count, label %places.test, label %miscounted
places.test:
  %same.places = icmp eq i32 %places, %wanted.places
  br i1 %same.places, label %arguments.test, label %miscounted
arguments.test:
  %takes = icmp ne i32 %count, 0
  %arguments.are.null = icmp eq ptr %arguments, null
  %lacks.arguments = and i1 %takes, %arguments.are.null
  br i1 %lacks.arguments, label %null, label %results.test
results.test:
  %gives = icmp ne i32 %places, 0
  %results.are.null = icmp eq ptr %results, null
  %lacks.places = and i1 %gives, %results.are.null
  br i1 %lacks.places, label %null, label %next
next:
  %number = phi i32 [0, %results.test], [%following, %check]
  %done = icmp eq i32 %number, %count
  br i1 %done, label %right, label %check
check:
  %descriptor = getelementptr %tensor, ptr %arguments, i32 %number
  %info = getelementptr %info, ptr %parameters, i32 %number
  %wording = getelementptr %wording, ptr %wordings, i32 %number
  %fits = call i1 @check_argument(ptr %descriptor, ptr %function.ptr, ptr %info, ptr %wording)
  %following = add i32 %number, 1
  br i1 %fits, label %next, label %wrong
right:
  ret i1 true
miscounted:
  %format = phi ptr [@wrong_count, %entry], [@wrong_results, %places.test]
  %wanted = phi i32 [%wanted.count, %entry], [%wanted.places, %places.test]
  %given = phi i32 [%count, %entry], [%places, %places.test]
  call void (ptr, ...) @say(ptr %format, ptr %name, i32 %wanted, i32 %given)
  br label %wrong
null:
  %problem = phi ptr [@no_arguments, %arguments.test], [@no_places, %results.test]
  call void (ptr, ...) @say(ptr %problem, ptr %name)
  br label %wrong
wrong:
  ret i1 false
}

; After @check_call, an entry refuses only an overlap, or a shape or a size that does not agree with the rest.
define internal void @explain_refusal(ptr %function.ptr, ptr %wordings, ptr %arguments, i64 %number) {
entry:
  %function = load %function, ptr %function.ptr
  %count = extractvalue %function %function, 1
  %parameters = extractvalue %function %function, 3
  %info.ptr = getelementptr %info, ptr %parameters, i64 %number
  %info = load %info, ptr %info.ptr
  %wording.ptr = getelementptr %wording, ptr %wordings, i64 %number
  %wording = load %wording, ptr %wording.ptr
  %shape.text = extractvalue %wording %wording, 0
  %note = extractvalue %wording %wording, 1
  %descriptor = getelementptr %tensor, ptr %arguments, i64 %number
  %tensor = load %tensor, ptr %descriptor
  %rank = extractvalue %tensor %tensor, 3
  %shape = extractvalue %tensor %tensor, 5
  call void @blame(ptr %function.ptr, ptr %info.ptr)
  %written = extractvalue %info %info, 6
  %wide.count = zext i32 %count to i64
  %overlaps = call i64 @xtir_overlaps(ptr %arguments, i64 %wide.count, i64 %number)
  %is.written = icmp ne i32 %written, 0
  %meets = icmp ne i64 %overlaps, 0
  %conflicts = and i1 %is.written, %meets
  br i1 %conflicts, label %overlap, label %classify
overlap:
  call void (ptr, ...) @add(ptr @overlapping)
  ret void
classify:
  %is.number = icmp eq i32 %rank, 0
  br i1 %is.number, label %value, label %extents
value:
  call void (ptr, ...) @add(ptr @wrong_value, ptr %note)
  ret void
extents:
  call void (ptr, ...) @add(ptr @wrong_shape, ptr %shape.text)
  call void @add_extents(i32 %rank, ptr %shape)
  call void (ptr, ...) @add(ptr @shape_end, ptr %note)
  ret void
}

define internal void @explain_no_result(ptr %function.ptr, i64 %number) {
  %function = load %function, ptr %function.ptr
  %function.name = extractvalue %function %function, 0
  %results = extractvalue %function %function, 4
  %info = getelementptr %info, ptr %results, i64 %number
  %name = load ptr, ptr %info
  call void (ptr, ...) @say(ptr @no_result, ptr %name, ptr %function.name)
  ret void
}

; As `error_for` in Python. Failures count from 1, and the first row of a table is a blank.
define internal void @explain_failure(ptr %own, i64 %launch, i64 %status) {
entry:
  %signalled = icmp eq i64 %status, -1  ; by a handler of Python's, if that has loaded the library too
  br i1 %signalled, label %interrupt, label %look
interrupt:
  call void (ptr, ...) @say(ptr @interrupted)
  ret void
look:
  %launch.ptr = getelementptr %failure, ptr %own, i64 %launch
  %launched = load %failure, ptr %launch.ptr
  %launch.position = extractvalue %failure %launched, 0
  %kernel = extractvalue %failure %launched, 2
  %in.callee = icmp eq i64 %launch, 0
  %table = select i1 %in.callee, ptr %own, ptr %kernel
  %number = and i64 %status, 65535
  %failure.ptr = getelementptr %failure, ptr %table, i64 %number
  %failure = load %failure, ptr %failure.ptr
  %own.position = extractvalue %failure %failure, 0
  %text = extractvalue %failure %failure, 1
  %checks.bounds = extractvalue %failure %failure, 3
  %letter = load i8, ptr %own.position
  %placed = icmp ne i8 %letter, 0
  %position = select i1 %placed, ptr %own.position, ptr %launch.position
  call void (ptr, ...) @say(ptr @text, ptr %position)
  %is.bounds = icmp ne i64 %checks.bounds, 0
  br i1 %is.bounds, label %bounds, label %finish
bounds:
  %index = ashr i64 %status, 16
  call void (ptr, ...) @add(ptr @out_of_bounds, i64 %index)
  br label %finish
finish:
  call void (ptr, ...) @add(ptr @text, ptr %text)
  ret void
}

define internal i32 @call_build(ptr %build.ptr, ptr %text, ptr %arguments, i32 %count, ptr %results, i32 %places) {
entry:
  %call = alloca %call
  %name.ptr = call ptr @find_name(ptr %text)
  %unknown = icmp eq ptr %name.ptr, null
  br i1 %unknown, label %refuse, label %check
check:
  %name = load %name, ptr %name.ptr
  %number = extractvalue %name %name, 1
  %wordings = extractvalue %name %name, 2
  %model = load %model, ptr @model
  %functions = extractvalue %model %model, 1
  %function = getelementptr %function, ptr %functions, i64 %number
  %fits = call i1 @check_call(ptr %function, ptr %wordings, ptr %arguments, i32 %count, ptr %results, i32 %places)
  br i1 %fits, label %run, label %refuse
refuse:
  ret i32 1  ; XTIR_REFUSED
run:
  %build = load %build, ptr %build.ptr
  %constants = extractvalue %build %build, 3
  %entries = extractvalue %build %build, 4
  %entry.ptr = getelementptr %entry, ptr %entries, i64 %number
  %row = load %entry, ptr %entry.ptr
  %code = extractvalue %entry %row, 0
  %failures = extractvalue %entry %row, 1
  %fresh = insertvalue %call zeroinitializer, ptr %constants, 0
  store %call %fresh, ptr %call
  %wide.count = zext i32 %count to i64
  %wide.outcome = call i64 %code(ptr %call, ptr %arguments, i64 %wide.count, ptr %results)
  %outcome = trunc i64 %wide.outcome to i32
  %state = load %call, ptr %call
  %launch = extractvalue %call %state, 1
  %detail = extractvalue %call %state, 3
  switch i32 %outcome, label %done [
    i32 1, label %refused
    i32 2, label %no.result
    i32 3, label %failed
  ]
refused:
  call void @explain_refusal(ptr %function, ptr %wordings, ptr %arguments, i64 %detail)
  br label %done
no.result:
  call void @explain_no_result(ptr %function, i64 %detail)
  br label %done
failed:
  call void @explain_failure(ptr %failures, i64 %launch, i64 %detail)
  br label %done
done:
  ret i32 %outcome
}

define i32 @xtir_run(ptr %name, ptr %arguments, i32 %count, ptr %results, i32 %places) {
entry:
  %has.results = icmp ne ptr %results, null
  %has.places = icmp sgt i32 %places, 0
  %clears = and i1 %has.results, %has.places
  br i1 %clears, label %clear, label %enter
clear:
  %wide.places = zext i32 %places to i64
  %bytes = mul i64 %wide.places, 8
  call void @llvm.memset.p0.i64(ptr %results, i8 0, i64 %bytes, i1 false)
  br label %enter
enter:
  %build = call ptr @enter()
  %closed = icmp eq ptr %build, null
  br i1 %closed, label %unavailable, label %call
call:
  %outcome = call i32 @call_build(ptr %build, ptr %name, ptr %arguments, i32 %count, ptr %results, i32 %places)
  call void @leave()
  ret i32 %outcome
unavailable:
  ret i32 4
}
