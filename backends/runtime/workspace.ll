; Memory for temporaries that do not fit the stack. They are released in reverse order, so each thread
; keeps a stack of blocks and reuses them on its next call: fresh pages would cost more than many kernels.
; When code is unloaded, the blocks that no thread is using go back to the system.

; The block below, the block above, memory, its size, whether it is taken, the next of all blocks, and its thread.
%block = type { ptr, ptr, ptr, i64, i64, ptr, i64 }

@key = internal global i64 0  ; of the thread's topmost block in use, which starts as an empty one
@blocks = internal global ptr null  ; of all threads
@blocks_mutex = internal global [16 x i64] zeroinitializer, align 64

declare ptr @calloc(i64, i64)
declare ptr @aligned_alloc(i64, i64)
declare void @free(ptr)
declare i32 @madvise(ptr, i64, i32)
declare i32 @pthread_key_create(ptr, ptr)
declare i32 @pthread_key_delete(i64)
declare ptr @pthread_getspecific(i64)
declare i32 @pthread_setspecific(i64, ptr)

; Returns 0, or an error number.
define i32 @xtir_start_workspace() {
  %error = call i32 @pthread_key_create(ptr @key, ptr @end_thread)
  ret i32 %error
}

; Frees the blocks of all threads, none of which may be in a call.
define internal void @stop_workspace() {
  %key = load i64, ptr @key
  call i32 @pthread_key_delete(i64 %key)
  call void @delete_blocks(i64 0)
  ret void
}

; Called at start-up, and in the child of a fork, where the thread that held the mutex is gone.
define void @xtir_reset_workspace() {
  call i32 @pthread_mutex_init(ptr @blocks_mutex, ptr null)
  ret void
}

define internal ptr @new_block() {
entry:
  %block = call ptr @calloc(i64 1, i64 56)
  %missing = icmp eq ptr %block, null
  br i1 %missing, label %done, label %list
list:
  %thread.ptr = getelementptr %block, ptr %block, i64 0, i32 6
  %thread = call i64 @pthread_self()
  store i64 %thread, ptr %thread.ptr
  %next.ptr = getelementptr %block, ptr %block, i64 0, i32 5
  call i32 @pthread_mutex_lock(ptr @blocks_mutex)
  %next = load ptr, ptr @blocks
  store ptr %next, ptr %next.ptr
  store atomic ptr %block, ptr @blocks release, align 8
  call i32 @pthread_mutex_unlock(ptr @blocks_mutex)
  br label %done
done:
  ret ptr %block
}

; Deletes the blocks of a thread, or with 0 those of all.
define internal void @delete_blocks(i64 %thread) {
entry:
  %all = icmp eq i64 %thread, 0
  call i32 @pthread_mutex_lock(ptr @blocks_mutex)
  br label %next
next:
  %link = phi ptr [@blocks, %entry], [%next.ptr, %compare], [%link, %delete]
  %block = load ptr, ptr %link
  %end = icmp eq ptr %block, null
  br i1 %end, label %done, label %compare
compare:
  %next.ptr = getelementptr %block, ptr %block, i64 0, i32 5
  %owner.ptr = getelementptr %block, ptr %block, i64 0, i32 6
  %owner = load i64, ptr %owner.ptr
  %own = icmp eq i64 %owner, %thread
  %goes = or i1 %all, %own
  br i1 %goes, label %delete, label %next
delete:
  %following = load ptr, ptr %next.ptr
  store ptr %following, ptr %link
  call void @empty_block(ptr %block)
  call void @free(ptr %block)
  br label %next
done:
  call i32 @pthread_mutex_unlock(ptr @blocks_mutex)
  ret void
}

; Only the one who has taken a block touches its memory: its own thread, or one that trims.
define internal i1 @take_block(ptr %block) {
  %taken.ptr = getelementptr %block, ptr %block, i64 0, i32 4
  %before = atomicrmw xchg ptr %taken.ptr, i64 1 acquire
  %was.idle = icmp eq i64 %before, 0
  ret i1 %was.idle
}

define internal void @leave_block(ptr %block) {
  %taken.ptr = getelementptr %block, ptr %block, i64 0, i32 4
  store atomic i64 0, ptr %taken.ptr release, align 8
  ret void
}

; `free` alone may keep a block's pages for the thread's next `malloc`. A page has 64 KiB at most.
define internal void @discard_pages(ptr %block) {
entry:
  %memory.ptr = getelementptr %block, ptr %block, i64 0, i32 2
  %size.ptr = getelementptr %block, ptr %block, i64 0, i32 3
  %start = load i64, ptr %memory.ptr
  %size = load i64, ptr %size.ptr
  %end = add i64 %start, %size
  %raised = add i64 %start, 65535
  %first = and i64 %raised, -65536
  %last = and i64 %end, -65536
  %any = icmp ult i64 %first, %last
  br i1 %any, label %discard, label %done
discard:
  %pages = inttoptr i64 %first to ptr
  %length = sub i64 %last, %first
  call i32 @madvise(ptr %pages, i64 %length, i32 4)  ; MADV_DONTNEED
  br label %done
done:
  ret void
}

define void @xtir_trim_workspace() {
entry:
  call i32 @pthread_mutex_lock(ptr @blocks_mutex)
  br label %next
next:
  %link = phi ptr [@blocks, %entry], [%next.ptr, %try], [%next.ptr, %trim]
  %block = load ptr, ptr %link
  %next.ptr = getelementptr %block, ptr %block, i64 0, i32 5
  %end = icmp eq ptr %block, null
  br i1 %end, label %done, label %try
try:
  %taken = call i1 @take_block(ptr %block)
  br i1 %taken, label %trim, label %next
trim:
  call void @discard_pages(ptr %block)
  call void @empty_block(ptr %block)
  call void @leave_block(ptr %block)
  br label %next
done:
  call i32 @pthread_mutex_unlock(ptr @blocks_mutex)
  ret void
}

define internal void @empty_block(ptr %block) {
  %memory.ptr = getelementptr %block, ptr %block, i64 0, i32 2
  %size.ptr = getelementptr %block, ptr %block, i64 0, i32 3
  %memory = load ptr, ptr %memory.ptr
  call void @free(ptr %memory)
  store ptr null, ptr %memory.ptr
  store i64 0, ptr %size.ptr
  ret void
}

; Runs when a thread ends. It does not read the thread's own block, which @stop_workspace may just have freed.
define internal void @end_thread(ptr %bottom) {
  %thread = call i64 @pthread_self()
  call void @delete_blocks(i64 %thread)
  ret void
}

; Returns memory aligned to 64 bytes, or null.
define ptr @xtir_acquire(i64 %bytes) {
entry:
  %key = load i64, ptr @key
  %found = call ptr @pthread_getspecific(i64 %key)
  %first = icmp eq ptr %found, null
  br i1 %first, label %begin, label %climb
begin:
  %bottom = call ptr @new_block()
  call i32 @pthread_setspecific(i64 %key, ptr %bottom)
  %no.bottom = icmp eq ptr %bottom, null
  br i1 %no.bottom, label %fail, label %climb
climb:
  %top = phi ptr [%found, %entry], [%bottom, %begin]
  %above.ptr = getelementptr %block, ptr %top, i64 0, i32 1
  %above = load ptr, ptr %above.ptr
  %highest = icmp eq ptr %above, null
  br i1 %highest, label %add, label %take
add:
  %added = call ptr @new_block()
  %no.block = icmp eq ptr %added, null
  br i1 %no.block, label %fail, label %link
link:
  store ptr %top, ptr %added
  store ptr %added, ptr %above.ptr
  br label %take
take:
  %block = phi ptr [%above, %climb], [%added, %link], [%block, %wait]
  %taken = call i1 @take_block(ptr %block)
  br i1 %taken, label %measure, label %wait
wait:
  call i32 @sched_yield()
  br label %take
measure:
  %memory.ptr = getelementptr %block, ptr %block, i64 0, i32 2
  %size.ptr = getelementptr %block, ptr %block, i64 0, i32 3
  %size = load i64, ptr %size.ptr
  %fits = icmp ult i64 %bytes, %size
  br i1 %fits, label %done, label %check
check:
  %plausible = icmp ult i64 %bytes, u0x1000000000000
  br i1 %plausible, label %grow, label %give.up
grow:
  call void @empty_block(ptr %block)
  %almost = or i64 %bytes, 63
  %rounded = add i64 %almost, 1
  %fresh = call ptr @aligned_alloc(i64 64, i64 %rounded)
  %no.memory = icmp eq ptr %fresh, null
  br i1 %no.memory, label %give.up, label %keep
keep:
  store ptr %fresh, ptr %memory.ptr
  store i64 %rounded, ptr %size.ptr
  br label %done
done:
  call i32 @pthread_setspecific(i64 %key, ptr %block)
  %memory = load ptr, ptr %memory.ptr
  ret ptr %memory
give.up:
  call void @leave_block(ptr %block)
  br label %fail
fail:
  ret ptr null
}

; Releases the latest block. One of more than 64 MiB goes back to the system.
define void @xtir_release() {
entry:
  %key = load i64, ptr @key
  %block = call ptr @pthread_getspecific(i64 %key)
  %below = load ptr, ptr %block
  call i32 @pthread_setspecific(i64 %key, ptr %below)
  %size.ptr = getelementptr %block, ptr %block, i64 0, i32 3
  %size = load i64, ptr %size.ptr
  %large = icmp ugt i64 %size, 67108928
  br i1 %large, label %return, label %done
return:
  call void @empty_block(ptr %block)
  br label %done
done:
  call void @leave_block(ptr %block)
  ret void
}

; Acquires a block for `xtir_resize`, or returns null.
define ptr @xtir_acquire_block() {
entry:
  %memory = call ptr @xtir_acquire(i64 0)
  %missing = icmp eq ptr %memory, null
  %key = load i64, ptr @key
  %block = call ptr @pthread_getspecific(i64 %key)
  %answer = select i1 %missing, ptr null, ptr %block
  ret ptr %answer
}

; Returns the memory of a block that is held, with room for %bytes and with its first %kept bytes; or null.
; It grows by half more, so that adding one row at a time takes linear time.
define ptr @xtir_resize(ptr %block, i64 %bytes, i64 %kept) {
entry:
  %memory.ptr = getelementptr %block, ptr %block, i64 0, i32 2
  %size.ptr = getelementptr %block, ptr %block, i64 0, i32 3
  %memory = load ptr, ptr %memory.ptr
  %size = load i64, ptr %size.ptr
  %fits = icmp ult i64 %bytes, %size
  br i1 %fits, label %same, label %check
same:
  ret ptr %memory
check:
  %plausible = icmp ult i64 %bytes, u0x1000000000000
  br i1 %plausible, label %grow, label %fail
grow:
  %half = lshr i64 %size, 1
  %more = add i64 %size, %half
  %wanted = call i64 @llvm.umax.i64(i64 %bytes, i64 %more)
  %almost = or i64 %wanted, 63
  %rounded = add i64 %almost, 1
  %fresh = call ptr @aligned_alloc(i64 64, i64 %rounded)
  %no.memory = icmp eq ptr %fresh, null
  br i1 %no.memory, label %fail, label %move
move:
  %moved = call i64 @llvm.umin.i64(i64 %kept, i64 %size)
  call void @llvm.memcpy.p0.p0.i64(ptr %fresh, ptr %memory, i64 %moved, i1 false)
  call void @free(ptr %memory)
  store ptr %fresh, ptr %memory.ptr
  store i64 %rounded, ptr %size.ptr
  ret ptr %fresh
fail:
  ret ptr null
}
