; The clock of profiled kernels, in nanoseconds, and their counters: a number of runs, then a time.

declare i32 @clock_gettime(i32, ptr)

define i64 @xtir_clock() {
  %now = alloca [2 x i64]
  call i32 @clock_gettime(i32 4, ptr %now)  ; CLOCK_MONOTONIC_RAW, which is 4 on Linux and on macOS
  %fraction.ptr = getelementptr i64, ptr %now, i64 1
  %seconds = load i64, ptr %now
  %fraction = load i64, ptr %fraction.ptr
  %whole = mul i64 %seconds, 1000000000
  %total = add i64 %whole, %fraction
  ret i64 %total
}

define void @xtir_add_time(ptr %counters, i64 %start) {
  %stop = call i64 @xtir_clock()
  %passed = sub i64 %stop, %start
  %time.ptr = getelementptr i64, ptr %counters, i64 1
  atomicrmw add ptr %counters, i64 1 monotonic
  atomicrmw add ptr %time.ptr, i64 %passed monotonic
  ret void
}
