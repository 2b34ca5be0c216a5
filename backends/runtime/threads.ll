; The thread pool; the loader adds @pause_spinning for the host. One parallel loop uses it at a time; a second caller runs its loop by itself.
;
; The iterations are dealt out as one contiguous share per thread, so that a thread meets the same data
; on every call. Shares are taken a chunk at a time, and a thread that finishes its own takes from the
; others: the caller never waits for a worker that has not started.
;
; Beside a library that has OpenMP threads, those take the shares, so that two pools do not spin against each other.

%share = type { i64, i64, [14 x i64] }  ; next, end, and padding against false sharing

@threads = internal global i64 1
@sharers = internal global i64 1  ; the threads of the open loop
@omp_parallel = internal global ptr null
@omp_thread_count = internal global ptr null
@omp_thread_number = internal global ptr null
@started = internal global i64 1
@busy = internal global i32 0, align 128
@generation = internal global i64 0, align 128  ; odd while a loop is open
@inside = internal global i64 0, align 128      ; workers that may be reading the loop
@sleepers = internal global i64 0, align 128
@task = internal global ptr null, align 128
@closure = internal global ptr null
@chunk = internal global i64 0
@status = internal global i64 0
@worker_key = internal global i64 0  ; its value is not null on a worker
@shares = internal global [256 x %share] zeroinitializer, align 128
@mutex = internal global [16 x i64] zeroinitializer, align 64
@wakeup = internal global [16 x i64] zeroinitializer, align 64

declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_detach(i64)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()

define void @xtir_start_threads() {
  call i32 @pthread_key_create(ptr @worker_key, ptr null)
  ret void
}

; A worker gives up its iterations once another has failed.
define internal i64 @status_for_worker() {
entry:
  %key = load i64, ptr @worker_key
  %mark = call ptr @pthread_getspecific(i64 %key)
  %outsider = icmp eq ptr %mark, null
  br i1 %outsider, label %none, label %read
read:
  %status = load atomic i64, ptr @status monotonic, align 8
  ret i64 %status
none:
  ret i64 0
}

; Called at start-up, and in the child of a fork, which has none of the workers.
define void @xtir_reset_threads(i64 %count) {
  store i64 %count, ptr @threads
  store ptr null, ptr @omp_parallel
  store i64 1, ptr @started
  store i32 0, ptr @busy
  store i64 0, ptr @generation
  store i64 0, ptr @inside
  store i64 0, ptr @sleepers
  call i32 @pthread_mutex_init(ptr @mutex, ptr null)
  call i32 @pthread_cond_init(ptr @wakeup, ptr null)
  ret void
}

; Takes GOMP_parallel, omp_get_max_threads and omp_get_thread_num.
define void @xtir_use_openmp(ptr %parallel, ptr %count, ptr %number) {
  store ptr %count, ptr @omp_thread_count
  store ptr %number, ptr @omp_thread_number
  store atomic ptr %parallel, ptr @omp_parallel release, align 8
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

define internal void @work(i64 %self) {
entry:
  %threads = load i64, ptr @sharers
  %task = load ptr, ptr @task
  %closure = load ptr, ptr @closure
  %chunk = load i64, ptr @chunk
  br label %visit
visit:
  %visited = phi i64 [0, %entry], [%count, %advance]
  %sum = add i64 %self, %visited
  %owner = urem i64 %sum, %threads
  %next = getelementptr %share, ptr @shares, i64 %owner, i32 0
  %end.ptr = getelementptr %share, ptr @shares, i64 %owner, i32 1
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
  %others = load atomic i64, ptr @status monotonic, align 8
  %all.fine = icmp eq i64 %others, 0
  br i1 %all.fine, label %take, label %done
fail:
  cmpxchg ptr @status, i64 0, i64 %status monotonic monotonic
  ret void
advance:
  %count = add i64 %visited, 1
  %more = icmp ult i64 %count, %threads
  br i1 %more, label %visit, label %done
done:
  ret void
}

; Returns the generation once it differs from %seen: by spinning at first, then asleep.
define internal i64 @await(i64 %seen) {
entry:
  br label %poll
poll:
  %spins = phi i64 [0, %entry], [%count, %wait]
  %now = load atomic i64, ptr @generation acquire, align 8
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
  call i32 @pthread_mutex_lock(ptr @mutex)
  atomicrmw add ptr @sleepers, i64 1 seq_cst
  br label %check
check:
  %later = load atomic i64, ptr @generation seq_cst, align 8
  %still = icmp eq i64 %later, %seen
  br i1 %still, label %sleep, label %get.up
sleep:
  call i32 @pthread_cond_wait(ptr @wakeup, ptr @mutex)
  br label %check
get.up:
  atomicrmw sub ptr @sleepers, i64 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr @mutex)
  ret i64 %later
}

define internal ptr @worker(ptr %argument) {
entry:
  %self = ptrtoint ptr %argument to i64
  %key = load i64, ptr @worker_key
  call i32 @pthread_setspecific(i64 %key, ptr %argument)
  br label %idle
idle:
  %seen = phi i64 [0, %entry], [%now, %idle], [%now, %leave]
  %now = call i64 @await(i64 %seen)
  %open = trunc i64 %now to i1
  br i1 %open, label %enter, label %idle
enter:
  ; The caller closes the loop and then waits for @inside, so one of the two sees the other.
  atomicrmw add ptr @inside, i64 1 seq_cst
  %again = load atomic i64, ptr @generation seq_cst, align 8
  %current = icmp eq i64 %again, %now
  br i1 %current, label %help, label %leave
help:
  call void @work(i64 %self)
  br label %leave
leave:
  atomicrmw sub ptr @inside, i64 1 seq_cst
  br label %idle
}

; What each thread of an OpenMP team does. It is marked as a worker meanwhile, unless it is the caller.
define internal void @team_member(ptr %unused) {
  %ask = load ptr, ptr @omp_thread_number
  %number = call i32 %ask()
  %self = zext i32 %number to i64
  %mark = inttoptr i64 %self to ptr
  %key = load i64, ptr @worker_key
  call i32 @pthread_setspecific(i64 %key, ptr %mark)
  call void @work(i64 %self)
  call i32 @pthread_setspecific(i64 %key, ptr null)
  ret void
}

; Starts the missing workers. If the system refuses one, the others take over its share.
define internal void @start_workers(i64 %threads) {
entry:
  %handle = alloca i64
  br label %check
check:
  %started = load i64, ptr @started
  %missing = icmp ult i64 %started, %threads
  br i1 %missing, label %create, label %done
create:
  %count = add i64 %started, 1
  store i64 %count, ptr @started
  %argument = inttoptr i64 %started to ptr
  %error = call i32 @pthread_create(ptr %handle, ptr null, ptr @worker, ptr %argument)
  %created = icmp eq i32 %error, 0
  br i1 %created, label %detach, label %check
detach:
  %thread = load i64, ptr %handle
  call i32 @pthread_detach(i64 %thread)
  br label %check
done:
  ret void
}

; The caller polls while it waits for the workers, unless the loop has failed already.
define internal void @poll_in_join(i64 %spins) {
entry:
  %phase = and i64 %spins, 255
  %turn = icmp eq i64 %phase, 255
  br i1 %turn, label %look, label %done
look:
  %status = load atomic i64, ptr @status monotonic, align 8
  %fine = icmp eq i64 %status, 0
  br i1 %fine, label %poll, label %done
poll:
  %polled = call i64 @xtir_poll()
  %go.on = icmp eq i64 %polled, 0
  br i1 %go.on, label %done, label %fail
fail:
  cmpxchg ptr @status, i64 0, i64 %polled monotonic monotonic
  br label %done
done:
  ret void
}

; Runs task(closure, first, last) over [0, extent), and returns the status of a task that failed, or 0.
define i64 @xtir_parallel(ptr %task, ptr %closure, i64 %extent) {
entry:
  %own = load i64, ptr @threads
  %team = load atomic ptr, ptr @omp_parallel acquire, align 8
  %borrows = icmp ne ptr %team, null
  br i1 %borrows, label %ask, label %weigh
ask:
  %counter = load ptr, ptr @omp_thread_count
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
  %swap = cmpxchg ptr @busy, i32 0, i32 1 acquire monotonic
  %claimed = extractvalue { i32, i1 } %swap, 1
  br i1 %claimed, label %prepare, label %alone
alone:
  %result = call i64 %task(ptr %closure, i64 0, i64 %extent)
  ret i64 %result
prepare:
  store i64 %threads, ptr @sharers
  store ptr %task, ptr @task
  store ptr %closure, ptr @closure
  store i64 0, ptr @status
  %pieces = mul i64 %threads, 16
  %size = udiv i64 %extent, %pieces
  %chunk = call i64 @llvm.smax.i64(i64 %size, i64 1)
  store i64 %chunk, ptr @chunk
  br label %deal
deal:
  %owner = phi i64 [0, %prepare], [%following, %deal]
  %first = phi i64 [0, %prepare], [%end, %deal]
  %following = add i64 %owner, 1
  %scaled = mul i64 %extent, %following
  %end = udiv i64 %scaled, %threads
  %next.ptr = getelementptr %share, ptr @shares, i64 %owner, i32 0
  %end.ptr = getelementptr %share, ptr @shares, i64 %owner, i32 1
  store i64 %first, ptr %next.ptr
  store i64 %end, ptr %end.ptr
  %more = icmp ult i64 %following, %threads
  br i1 %more, label %deal, label %dealt
dealt:
  br i1 %borrows, label %fork, label %open
fork:
  %wanted = trunc i64 %threads to i32
  call void %team(ptr @team_member, ptr null, i32 %wanted, i32 0)
  br label %done
open:
  call void @start_workers(i64 %threads)
  atomicrmw add ptr @generation, i64 1 seq_cst
  %sleepers = load atomic i64, ptr @sleepers seq_cst, align 8
  %awake = icmp eq i64 %sleepers, 0
  br i1 %awake, label %run, label %wake
wake:
  call i32 @pthread_mutex_lock(ptr @mutex)
  call i32 @pthread_cond_broadcast(ptr @wakeup)
  call i32 @pthread_mutex_unlock(ptr @mutex)
  br label %run
run:
  call void @work(i64 0)
  atomicrmw add ptr @generation, i64 1 seq_cst
  br label %join
join:
  %spins = phi i64 [0, %run], [%count, %wait]
  %inside = load atomic i64, ptr @inside seq_cst, align 8
  %empty = icmp eq i64 %inside, 0
  br i1 %empty, label %done, label %wait
wait:
  call void @spin(i64 %spins)
  call void @poll_in_join(i64 %spins)
  %count = add i64 %spins, 1
  br label %join
done:
  %status = load i64, ptr @status
  store atomic i32 0, ptr @busy release, align 4
  ret i64 %status
}
