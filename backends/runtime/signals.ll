; Lets Python's signal handlers run while compiled code does. Python runs them only on its main thread, so
; that thread takes the GIL now and then. If a handler raises, the poll fails as a bounds check would, and
; the exception waits in the thread's state until call.ll returns it.

@main_thread = internal global i64 0
@due = internal global i64 0, align 128  ; the time of the next check, or 0 before a call's first poll

declare i64 @pthread_self()
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i32 @PyErr_CheckSignals()

define void @xtir_set_main_thread(i64 %thread) {
  store i64 %thread, ptr @main_thread
  ret void
}

define internal i1 @on_main_thread() {
  %self = call i64 @pthread_self()
  %main = load i64, ptr @main_thread
  %same = icmp eq i64 %self, %main
  ret i1 %same
}

; A short call never takes the GIL, for which it might have to wait for milliseconds.
define internal void @begin_call() {
entry:
  %main = call i1 @on_main_thread()
  br i1 %main, label %reset, label %done
reset:
  store i64 0, ptr @due
  br label %done
done:
  ret void
}

; Returns 0, or the status with which the code must return.
define i64 @xtir_poll() {
entry:
  %main = call i1 @on_main_thread()
  br i1 %main, label %look, label %other
other:
  %failure = call i64 @status_for_worker()
  ret i64 %failure
look:
  %due = load i64, ptr @due
  %now = call i64 @xtir_clock()
  %early = icmp ult i64 %now, %due
  br i1 %early, label %go.on, label %late
go.on:
  ret i64 0
late:
  %first = icmp eq i64 %due, 0
  br i1 %first, label %wind, label %check
check:
  %state = call i32 @PyGILState_Ensure()
  %raised = call i32 @PyErr_CheckSignals()
  call void @PyGILState_Release(i32 %state)
  %failed = sext i32 %raised to i64
  %after = call i64 @xtir_clock()
  br label %wind
wind:
  %status = phi i64 [0, %late], [%failed, %check]
  %start = phi i64 [%now, %late], [%after, %check]
  %next = add i64 %start, 100000000  ; a tenth of a second
  store i64 %next, ptr @due
  ret i64 %status
}
