; Memory for temporaries that do not fit the stack. They are released in reverse order, so each thread
; keeps a stack of blocks and reuses them on its next call: fresh pages would cost more than many kernels.

%block = type { ptr, ptr, ptr, i64 }  ; the block below, the block above, memory, its size

@key = internal global i64 0  ; of the thread's topmost block in use, which starts as an empty one

declare ptr @calloc(i64, i64)
declare ptr @aligned_alloc(i64, i64)
declare void @free(ptr)
declare i32 @pthread_key_create(ptr, ptr)
declare ptr @pthread_getspecific(i64)
declare i32 @pthread_setspecific(i64, ptr)

define void @xtir_start_workspace() {
  call i32 @pthread_key_create(ptr @key, ptr @free_blocks)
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

; Runs when a thread ends.
define internal void @free_blocks(ptr %bottom) {
entry:
  br label %next
next:
  %block = phi ptr [%bottom, %entry], [%above, %next]
  %above.ptr = getelementptr %block, ptr %block, i64 0, i32 1
  %above = load ptr, ptr %above.ptr
  call void @empty_block(ptr %block)
  call void @free(ptr %block)
  %last = icmp eq ptr %above, null
  br i1 %last, label %done, label %next
done:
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
  %bottom = call ptr @calloc(i64 1, i64 32)
  call i32 @pthread_setspecific(i64 %key, ptr %bottom)
  %no.bottom = icmp eq ptr %bottom, null
  br i1 %no.bottom, label %fail, label %climb
climb:
  %top = phi ptr [%found, %entry], [%bottom, %begin]
  %above.ptr = getelementptr %block, ptr %top, i64 0, i32 1
  %above = load ptr, ptr %above.ptr
  %highest = icmp eq ptr %above, null
  br i1 %highest, label %add, label %measure
add:
  %added = call ptr @calloc(i64 1, i64 32)
  %no.block = icmp eq ptr %added, null
  br i1 %no.block, label %fail, label %link
link:
  store ptr %top, ptr %added
  store ptr %added, ptr %above.ptr
  br label %measure
measure:
  %block = phi ptr [%above, %climb], [%added, %link]
  %memory.ptr = getelementptr %block, ptr %block, i64 0, i32 2
  %size.ptr = getelementptr %block, ptr %block, i64 0, i32 3
  %size = load i64, ptr %size.ptr
  %fits = icmp ult i64 %bytes, %size
  br i1 %fits, label %done, label %check
check:
  %plausible = icmp ult i64 %bytes, u0x1000000000000
  br i1 %plausible, label %grow, label %fail
grow:
  call void @empty_block(ptr %block)
  %almost = or i64 %bytes, 63
  %rounded = add i64 %almost, 1
  %fresh = call ptr @aligned_alloc(i64 64, i64 %rounded)
  %no.memory = icmp eq ptr %fresh, null
  br i1 %no.memory, label %fail, label %keep
keep:
  store ptr %fresh, ptr %memory.ptr
  store i64 %rounded, ptr %size.ptr
  br label %done
done:
  call i32 @pthread_setspecific(i64 %key, ptr %block)
  %memory = load ptr, ptr %memory.ptr
  ret ptr %memory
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
  ret void
}
