; The thread pool. One parallel loop uses it at a time; a second caller runs its loop by itself.
;
; The iterations are dealt out as one contiguous share per thread, so that a thread meets the same data
; on every call. Shares are taken a chunk at a time, and a thread that finishes its own takes from the
; others: the caller never waits for a worker that has not started.
;
; Beside a library that has OpenMP threads, those take the shares, so that two pools do not spin against each other.
;
; A pool is plain memory, so the copies of this code in several libraries can share one. A worker runs the code of
; the copy that started it. So a copy that leaves stops all the workers, and the next loop starts them again.

%line = type [16 x i64]  ; a word or a lock, with padding against false sharing
%share = type { i64, i64, [14 x i64] }  ; next and end
%pool = type {
  i64,             ; 0: the version of this layout
  i64,             ; 1: its users
  i64,             ; 2: the number of threads
  i64,             ; 3: the threads that have been started, with the caller
  i64,             ; 4: a key whose value is not null on a worker
  i64,             ; 5: whether the workers must end
  ptr, ptr, ptr,   ; 6 to 8: GOMP_parallel or null, omp_get_max_threads, omp_get_thread_num
  [7 x i64],
  %line,           ; 10: whether a caller has it
  %line,           ; 11: the generation, which is odd while a loop is open
  %line,           ; 12: the workers that may be reading the loop
  %line,           ; 13: the workers that sleep
  %loop,           ; 14: the open loop
  %line,           ; 15: its status
  %line, %line,    ; 16, 17: the mutex and the condition of the sleepers
  %line,           ; 18: the mutex of those who start and stop workers
  [256 x %share],  ; 19
  [256 x i64]      ; 20: the handle of each worker, or 0
}
%loop = type { ptr, ptr, i64, i64, [12 x i64] }  ; task, closure, chunk, and the threads that share it

@pool = internal global ptr null
@pool_version = internal constant i64 1

declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_join(i64, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_trylock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()

; Becomes a user of %given, or of a new pool of %threads if that is null. Returns the pool, or null.
define ptr @xtir_join_pool(ptr %given, i64 %threads) {
entry:
  %is.new = icmp eq ptr %given, null
  br i1 %is.new, label %allocate, label %share
share:
  store ptr %given, ptr @pool
  %shared = call ptr @xtir_keep_pool()
  ret ptr %shared
allocate:
  %bytes = ptrtoint ptr getelementptr (%pool, ptr null, i64 1) to i64
  %pool = call ptr @aligned_alloc(i64 128, i64 %bytes)
  %missing = icmp eq ptr %pool, null
  br i1 %missing, label %fail, label %clear
clear:
  call void @llvm.memset.p0.i64(ptr %pool, i8 0, i64 %bytes, i1 false)
  %key.ptr = getelementptr %pool, ptr %pool, i64 0, i32 4
  %error = call i32 @pthread_key_create(ptr %key.ptr, ptr null)
  %has.key = icmp eq i32 %error, 0
  br i1 %has.key, label %start, label %fail
start:
  %version = load i64, ptr @pool_version
  store i64 %version, ptr %pool
  %threads.ptr = getelementptr %pool, ptr %pool, i64 0, i32 2
  store i64 %threads, ptr %threads.ptr
  store ptr %pool, ptr @pool
  call void @xtir_reset_threads()
  %own = call ptr @xtir_keep_pool()
  ret ptr %own
fail:
  call void @free(ptr %pool)
  ret ptr null
}

; Counts one more user of the pool, and returns it.
define ptr @xtir_keep_pool() {
  %pool = load ptr, ptr @pool
  %users.ptr = getelementptr %pool, ptr %pool, i64 0, i32 1
  atomicrmw add ptr %users.ptr, i64 1 seq_cst
  ret ptr %pool
}

; No thread runs this copy of the code afterwards. The last user frees the pool.
define internal void @leave_pool() {
entry:
  %pool = load ptr, ptr @pool
  call void @stop_workers(ptr %pool)
  store ptr null, ptr @pool
  %users.ptr = getelementptr %pool, ptr %pool, i64 0, i32 1
  %users = atomicrmw sub ptr %users.ptr, i64 1 seq_cst
  %last = icmp eq i64 %users, 1
  br i1 %last, label %delete, label %done
delete:
  %key.ptr = getelementptr %pool, ptr %pool, i64 0, i32 4
  %key = load i64, ptr %key.ptr
  call i32 @pthread_key_delete(i64 %key)
  call void @free(ptr %pool)
  br label %done
done:
  ret void
}

define internal void @resize_pool(i64 %threads) {
  %pool = load ptr, ptr @pool
  %threads.ptr = getelementptr %pool, ptr %pool, i64 0, i32 2
  store atomic i64 %threads, ptr %threads.ptr monotonic, align 8
  call void @stop_workers(ptr %pool)
  ret void
}

; Called on a new pool, and in the child of a fork, which has none of the workers.
define void @xtir_reset_threads() {
  %pool = load ptr, ptr @pool
  %started.ptr = getelementptr %pool, ptr %pool, i64 0, i32 3
  %stopping.ptr = getelementptr %pool, ptr %pool, i64 0, i32 5
  %team.ptr = getelementptr %pool, ptr %pool, i64 0, i32 6
  %counters = getelementptr %pool, ptr %pool, i64 0, i32 10
  %mutex = getelementptr %pool, ptr %pool, i64 0, i32 16
  %wakeup = getelementptr %pool, ptr %pool, i64 0, i32 17
  %staffing = getelementptr %pool, ptr %pool, i64 0, i32 18
  store i64 1, ptr %started.ptr
  store i64 0, ptr %stopping.ptr
  store ptr null, ptr %team.ptr
  call void @llvm.memset.p0.i64(ptr %counters, i8 0, i64 512, i1 false)  ; fields 10 to 13
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %wakeup, ptr null)
  call i32 @pthread_mutex_init(ptr %staffing, ptr null)
  ret void
}

; Takes GOMP_parallel, omp_get_max_threads and omp_get_thread_num.
define void @xtir_use_openmp(ptr %parallel, ptr %count, ptr %number) {
  %pool = load ptr, ptr @pool
  %team.ptr = getelementptr %pool, ptr %pool, i64 0, i32 6
  %count.ptr = getelementptr %pool, ptr %pool, i64 0, i32 7
  %number.ptr = getelementptr %pool, ptr %pool, i64 0, i32 8
  store ptr %count, ptr %count.ptr
  store ptr %number, ptr %number.ptr
  store atomic ptr %parallel, ptr %team.ptr release, align 8
  ret void
}

; A worker gives up its iterations once another has failed.
define internal i64 @status_for_worker() {
entry:
  %pool = load ptr, ptr @pool
  %key.ptr = getelementptr %pool, ptr %pool, i64 0, i32 4
  %key = load i64, ptr %key.ptr
  %mark = call ptr @pthread_getspecific(i64 %key)
  %outsider = icmp eq ptr %mark, null
  br i1 %outsider, label %none, label %read
read:
  %status.ptr = getelementptr %pool, ptr %pool, i64 0, i32 15
  %status = load atomic i64, ptr %status.ptr monotonic, align 8
  ret i64 %status
none:
  ret i64 0
}

define internal void @mark_worker(ptr %pool, i64 %self) {
  %key.ptr = getelementptr %pool, ptr %pool, i64 0, i32 4
  %key = load i64, ptr %key.ptr
  %mark = inttoptr i64 %self to ptr
  call i32 @pthread_setspecific(i64 %key, ptr %mark)
  ret void
}

; One step of a busy wait. Now and then it lets another thread have the core.
define internal void @spin(i64 %count) {
  call void @pause_spinning()
  %phase = and i64 %count, 255
  %due = icmp eq i64 %phase, 255
  br i1 %due, label %yield, label %done
yield:
  call i32 @sched_yield()
  br label %done
done:
  ret void
}

define internal void @work(ptr %pool, i64 %self) {
entry:
  %status.ptr = getelementptr %pool, ptr %pool, i64 0, i32 15
  %loop.ptr = getelementptr %pool, ptr %pool, i64 0, i32 14
  %loop = load %loop, ptr %loop.ptr
  %task = extractvalue %loop %loop, 0
  %closure = extractvalue %loop %loop, 1
  %chunk = extractvalue %loop %loop, 2
  %threads = extractvalue %loop %loop, 3
  %wanted.here = icmp ult i64 %self, %threads  ; a worker may be left from a larger pool
  br i1 %wanted.here, label %visit, label %done
visit:
  %visited = phi i64 [0, %entry], [%count, %advance]
  %sum = add i64 %self, %visited
  %owner = urem i64 %sum, %threads
  %next = getelementptr %pool, ptr %pool, i64 0, i32 19, i64 %owner, i32 0
  %end.ptr = getelementptr %pool, ptr %pool, i64 0, i32 19, i64 %owner, i32 1
  %end = load i64, ptr %end.ptr
  br label %take
take:
  %first = atomicrmw add ptr %next, i64 %chunk monotonic
  %any = icmp slt i64 %first, %end
  br i1 %any, label %run, label %advance
run:
  %wanted = add i64 %first, %chunk
  %last = call i64 @llvm.smin.i64(i64 %wanted, i64 %end)
  %status = call i64 %task(ptr %closure, i64 %first, i64 %last)
  %fine = icmp eq i64 %status, 0
  br i1 %fine, label %look, label %fail
look:
  %others = load atomic i64, ptr %status.ptr monotonic, align 8
  %all.fine = icmp eq i64 %others, 0
  br i1 %all.fine, label %take, label %done
fail:
  cmpxchg ptr %status.ptr, i64 0, i64 %status monotonic monotonic
  ret void
advance:
  %count = add i64 %visited, 1
  %more = icmp ult i64 %count, %threads
  br i1 %more, label %visit, label %done
done:
  ret void
}

; The generation, or -1 if the workers must end.
define internal i64 @news(ptr %pool) {
  %stopping.ptr = getelementptr %pool, ptr %pool, i64 0, i32 5
  %generation.ptr = getelementptr %pool, ptr %pool, i64 0, i32 11
  %stopping = load atomic i64, ptr %stopping.ptr monotonic, align 8
  %generation = load atomic i64, ptr %generation.ptr seq_cst, align 8
  %goes.on = icmp eq i64 %stopping, 0
  %news = select i1 %goes.on, i64 %generation, i64 -1
  ret i64 %news
}

; Returns the news once it differs from %seen: by spinning at first, then asleep.
define internal i64 @await(ptr %pool, i64 %seen) {
entry:
  %sleepers.ptr = getelementptr %pool, ptr %pool, i64 0, i32 13
  %mutex = getelementptr %pool, ptr %pool, i64 0, i32 16
  %wakeup = getelementptr %pool, ptr %pool, i64 0, i32 17
  br label %poll
poll:
  %spins = phi i64 [0, %entry], [%count, %wait]
  %now = call i64 @news(ptr %pool)
  %same = icmp eq i64 %now, %seen
  br i1 %same, label %wait, label %found
found:
  ret i64 %now
wait:
  call void @spin(i64 %spins)
  %count = add i64 %spins, 1
  %patient = icmp ult i64 %count, 16384
  br i1 %patient, label %poll, label %lie.down
lie.down:
  call i32 @pthread_mutex_lock(ptr %mutex)
  atomicrmw add ptr %sleepers.ptr, i64 1 seq_cst
  br label %check
check:
  %later = call i64 @news(ptr %pool)
  %still = icmp eq i64 %later, %seen
  br i1 %still, label %sleep, label %get.up
sleep:
  call i32 @pthread_cond_wait(ptr %wakeup, ptr %mutex)
  br label %check
get.up:
  atomicrmw sub ptr %sleepers.ptr, i64 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr %mutex)
  ret i64 %later
}

define internal void @wake_sleepers(ptr %pool) {
  %mutex = getelementptr %pool, ptr %pool, i64 0, i32 16
  %wakeup = getelementptr %pool, ptr %pool, i64 0, i32 17
  call i32 @pthread_mutex_lock(ptr %mutex)
  call i32 @pthread_cond_broadcast(ptr %wakeup)
  call i32 @pthread_mutex_unlock(ptr %mutex)
  ret void
}

define internal ptr @worker(ptr %argument) {
entry:
  %self = ptrtoint ptr %argument to i64
  %pool = load ptr, ptr @pool
  %generation.ptr = getelementptr %pool, ptr %pool, i64 0, i32 11
  %inside.ptr = getelementptr %pool, ptr %pool, i64 0, i32 12
  call void @mark_worker(ptr %pool, i64 %self)
  br label %idle
idle:
  %seen = phi i64 [0, %entry], [%now, %look], [%now, %leave]
  %now = call i64 @await(ptr %pool, i64 %seen)
  %ends = icmp eq i64 %now, -1
  br i1 %ends, label %end, label %look
look:
  %open = trunc i64 %now to i1
  br i1 %open, label %enter, label %idle
enter:
  ; The caller closes the loop and then waits for those inside, so one of the two sees the other.
  atomicrmw add ptr %inside.ptr, i64 1 seq_cst
  %again = load atomic i64, ptr %generation.ptr seq_cst, align 8
  %current = icmp eq i64 %again, %now
  br i1 %current, label %help, label %leave
help:
  call void @work(ptr %pool, i64 %self)
  br label %leave
leave:
  atomicrmw sub ptr %inside.ptr, i64 1 seq_cst
  br label %idle
end:
  ret ptr null
}

; What each thread of an OpenMP team does. It is marked as a worker meanwhile, unless it is the caller.
define internal void @team_member(ptr %pool) {
  %ask.ptr = getelementptr %pool, ptr %pool, i64 0, i32 8
  %ask = load ptr, ptr %ask.ptr
  %number = call i32 %ask()
  %self = zext i32 %number to i64
  call void @mark_worker(ptr %pool, i64 %self)
  call void @work(ptr %pool, i64 %self)
  call void @mark_worker(ptr %pool, i64 0)
  ret void
}

; Starts the missing workers, unless they are being stopped. The others take over the share of one that is missing.
define internal void @start_workers(ptr %pool, i64 %threads) {
entry:
  %started.ptr = getelementptr %pool, ptr %pool, i64 0, i32 3
  %staffing = getelementptr %pool, ptr %pool, i64 0, i32 18
  %known = load atomic i64, ptr %started.ptr monotonic, align 8
  %enough = icmp uge i64 %known, %threads
  br i1 %enough, label %done, label %lock
lock:
  %refusal = call i32 @pthread_mutex_trylock(ptr %staffing)
  %locked = icmp eq i32 %refusal, 0
  br i1 %locked, label %check, label %done
check:
  %started = load i64, ptr %started.ptr
  %missing = icmp ult i64 %started, %threads
  br i1 %missing, label %create, label %unlock
create:
  %count = add i64 %started, 1
  store atomic i64 %count, ptr %started.ptr monotonic, align 8
  %handle.ptr = getelementptr %pool, ptr %pool, i64 0, i32 20, i64 %started
  %argument = inttoptr i64 %started to ptr
  %error = call i32 @pthread_create(ptr %handle.ptr, ptr null, ptr @worker, ptr %argument)
  %created = icmp eq i32 %error, 0
  br i1 %created, label %check, label %forget
forget:
  store i64 0, ptr %handle.ptr
  br label %check
unlock:
  call i32 @pthread_mutex_unlock(ptr %staffing)
  br label %done
done:
  ret void
}

; Waits until the workers have ended. One that is in a loop finishes its work there first.
define internal void @stop_workers(ptr %pool) {
entry:
  %started.ptr = getelementptr %pool, ptr %pool, i64 0, i32 3
  %stopping.ptr = getelementptr %pool, ptr %pool, i64 0, i32 5
  %staffing = getelementptr %pool, ptr %pool, i64 0, i32 18
  call i32 @pthread_mutex_lock(ptr %staffing)
  store atomic i64 1, ptr %stopping.ptr seq_cst, align 8
  call void @wake_sleepers(ptr %pool)
  br label %check
check:
  %started = load i64, ptr %started.ptr
  %any = icmp ugt i64 %started, 1
  br i1 %any, label %take, label %done
take:
  %last = sub i64 %started, 1
  store atomic i64 %last, ptr %started.ptr monotonic, align 8
  %handle.ptr = getelementptr %pool, ptr %pool, i64 0, i32 20, i64 %last
  %handle = load i64, ptr %handle.ptr
  %runs = icmp ne i64 %handle, 0
  br i1 %runs, label %join, label %check
join:
  call i32 @pthread_join(i64 %handle, ptr null)
  br label %check
done:
  store atomic i64 0, ptr %stopping.ptr seq_cst, align 8
  call i32 @pthread_mutex_unlock(ptr %staffing)
  ret void
}

; The caller polls while it waits for the workers, unless the loop has failed already.
define internal void @poll_in_join(ptr %status.ptr, i64 %spins) {
entry:
  %phase = and i64 %spins, 255
  %turn = icmp eq i64 %phase, 255
  br i1 %turn, label %look, label %done
look:
  %status = load atomic i64, ptr %status.ptr monotonic, align 8
  %fine = icmp eq i64 %status, 0
  br i1 %fine, label %poll, label %done
poll:
  %polled = call i64 @xtir_poll()
  %go.on = icmp eq i64 %polled, 0
  br i1 %go.on, label %done, label %fail
fail:
  cmpxchg ptr %status.ptr, i64 0, i64 %polled monotonic monotonic
  br label %done
done:
  ret void
}

; Runs task(closure, first, last) over [0, extent), and returns the status of a task that failed, or 0.
define i64 @xtir_parallel(ptr %task, ptr %closure, i64 %extent) {
entry:
  %pool = load ptr, ptr @pool
  %threads.ptr = getelementptr %pool, ptr %pool, i64 0, i32 2
  %team.ptr = getelementptr %pool, ptr %pool, i64 0, i32 6
  %busy.ptr = getelementptr %pool, ptr %pool, i64 0, i32 10
  %generation.ptr = getelementptr %pool, ptr %pool, i64 0, i32 11
  %inside.ptr = getelementptr %pool, ptr %pool, i64 0, i32 12
  %sleepers.ptr = getelementptr %pool, ptr %pool, i64 0, i32 13
  %loop.ptr = getelementptr %pool, ptr %pool, i64 0, i32 14
  %status.ptr = getelementptr %pool, ptr %pool, i64 0, i32 15
  %own = load atomic i64, ptr %threads.ptr monotonic, align 8
  %team = load atomic ptr, ptr %team.ptr acquire, align 8
  %borrows = icmp ne ptr %team, null
  br i1 %borrows, label %ask, label %weigh
ask:
  %counter.ptr = getelementptr %pool, ptr %pool, i64 0, i32 7
  %counter = load ptr, ptr %counter.ptr
  %offered = call i32 %counter()
  %members = call i32 @llvm.smin.i32(i32 %offered, i32 256)
  %borrowed = zext i32 %members to i64
  br label %weigh
weigh:
  %threads = phi i64 [%own, %entry], [%borrowed, %ask]
  %useful = call i64 @llvm.smin.i64(i64 %threads, i64 %extent)
  %several = icmp sgt i64 %useful, 1
  br i1 %several, label %claim, label %alone
claim:
  %swap = cmpxchg ptr %busy.ptr, i32 0, i32 1 acquire monotonic
  %claimed = extractvalue { i32, i1 } %swap, 1
  br i1 %claimed, label %prepare, label %alone
alone:
  %result = call i64 %task(ptr %closure, i64 0, i64 %extent)
  ret i64 %result
prepare:
  %pieces = mul i64 %threads, 16
  %size = udiv i64 %extent, %pieces
  %chunk = call i64 @llvm.smax.i64(i64 %size, i64 1)
  %closure.ptr = getelementptr %loop, ptr %loop.ptr, i64 0, i32 1
  %chunk.ptr = getelementptr %loop, ptr %loop.ptr, i64 0, i32 2
  %sharers.ptr = getelementptr %loop, ptr %loop.ptr, i64 0, i32 3
  store ptr %task, ptr %loop.ptr
  store ptr %closure, ptr %closure.ptr
  store i64 %chunk, ptr %chunk.ptr
  store i64 %threads, ptr %sharers.ptr
  store i64 0, ptr %status.ptr
  br label %deal
deal:
  %owner = phi i64 [0, %prepare], [%following, %deal]
  %first = phi i64 [0, %prepare], [%end, %deal]
  %following = add i64 %owner, 1
  %scaled = mul i64 %extent, %following
  %end = udiv i64 %scaled, %threads
  %next.ptr = getelementptr %pool, ptr %pool, i64 0, i32 19, i64 %owner, i32 0
  %end.ptr = getelementptr %pool, ptr %pool, i64 0, i32 19, i64 %owner, i32 1
  store i64 %first, ptr %next.ptr
  store i64 %end, ptr %end.ptr
  %more = icmp ult i64 %following, %threads
  br i1 %more, label %deal, label %dealt
dealt:
  br i1 %borrows, label %fork, label %open
fork:
  %wanted = trunc i64 %threads to i32
  call void %team(ptr @team_member, ptr %pool, i32 %wanted, i32 0)
  br label %done
open:
  call void @start_workers(ptr %pool, i64 %threads)
  atomicrmw add ptr %generation.ptr, i64 1 seq_cst
  %sleepers = load atomic i64, ptr %sleepers.ptr seq_cst, align 8
  %awake = icmp eq i64 %sleepers, 0
  br i1 %awake, label %run, label %wake
wake:
  call void @wake_sleepers(ptr %pool)
  br label %run
run:
  call void @work(ptr %pool, i64 0)
  atomicrmw add ptr %generation.ptr, i64 1 seq_cst
  br label %join
join:
  %spins = phi i64 [0, %run], [%count, %wait]
  %inside = load atomic i64, ptr %inside.ptr seq_cst, align 8
  %empty = icmp eq i64 %inside, 0
  br i1 %empty, label %done, label %wait
wait:
  call void @spin(i64 %spins)
  call void @poll_in_join(ptr %status.ptr, i64 %spins)
  %count = add i64 %spins, 1
  br label %join
done:
  %status = load i64, ptr %status.ptr
  store atomic i32 0, ptr %busy.ptr release, align 4
  ret i64 %status
}
