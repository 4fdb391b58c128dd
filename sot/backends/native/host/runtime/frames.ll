; What one call of a compiled graph does besides computing: the GIL, calls into Python, signals, warnings and leaving.

declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyObject_Call(ptr, ptr, ptr)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare i32 @PyObject_RichCompareBool(ptr, ptr, i32)
declare ptr @PyDict_New()
declare i64 @PyDict_Size(ptr)
declare i32 @PyDict_SetItem(ptr, ptr, ptr)
declare ptr @PyBytes_FromStringAndSize(ptr, i64)
declare ptr @PyContextVar_Set(ptr, ptr)
declare i32 @PyContextVar_Reset(ptr, ptr)
declare i32 @PyErr_CheckSignals()
declare i32 @PyException_SetTraceback(ptr, ptr)
declare void @PyErr_Clear()
declare ptr @PyErr_NoMemory()
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare void @PyErr_NormalizeException(ptr, ptr, ptr)
declare i32 @timespec_get(ptr, i32)
declare double @llvm.fabs.f64(double)
declare i64 @llvm.abs.i64(i64, i1)
@sot.listening = external global i8
@sot.heard = external global i8

; The GIL stays released until something needs it.
define void @sot.hold_gil(ptr %frame) noinline {
  %thread = load ptr, ptr %frame->thread
  %held = icmp eq ptr %thread, null
  br i1 %held, label %done, label %take
take:
  call void @PyEval_RestoreThread(ptr %thread)
  store ptr null, ptr %frame->thread
  br label %done
done:
  ret void
}

define void @sot.release_gil(ptr %frame) noinline {
  %thread = load ptr, ptr %frame->thread
  %held = icmp eq ptr %thread, null
  br i1 %held, label %give, label %done
give:
  %saved = call ptr @PyEval_SaveThread()
  store ptr %saved, ptr %frame->thread
  br label %done
done:
  ret void
}

; Gives NumPy the error state in which callbacks listen, or else the caller's. A change takes as long as a small call
; does, so a state stays until the other is needed. Returns false with an error set.
define internal i1 @listen(ptr %frame, i1 %wanted) noinline {
  %token = load ptr, ptr %frame->token
  %changed = icmp ne ptr %token, null
  %right = icmp eq i1 %changed, %wanted
  br i1 %right, label %done, label %change
done:
  ret i1 true
change:
  br i1 %wanted, label %set, label %reset
set:
  %new = call ptr @PyContextVar_Set(ptr @sot.error_state, ptr @sot.listening)
  store ptr %new, ptr %frame->token
  %is_set = icmp ne ptr %new, null
  ret i1 %is_set
reset:
  %status = call i32 @PyContextVar_Reset(ptr @sot.error_state, ptr %token)
  store ptr null, ptr %frame->token
  call void @Py_DecRef(ptr %token)
  %is_reset = icmp eq i32 %status, 0
  ret i1 %is_reset
}

; After a callback, where a finalizer may run before the next.
define void @sot.stop_listening(ptr %frame) noinline {
  call i1 @listen(ptr %frame, i1 false)
  ret void
}

; Moves the error that is set, with its traceback, to a field of the frame.
define internal void @keep_error(ptr %field) noinline {
  %kind = alloca ptr
  %traceback = alloca ptr
  call void @PyErr_Fetch(ptr %kind, ptr %field, ptr %traceback)
  call void @PyErr_NormalizeException(ptr %kind, ptr %field, ptr %traceback)
  %error = load ptr, ptr %field
  %a = load ptr, ptr %kind
  %b = load ptr, ptr %traceback
  %frames = call ptr @or_none(ptr %b)
  call i32 @PyException_SetTraceback(ptr %error, ptr %frames)
  call void @Py_DecRef(ptr %a)
  call void @Py_DecRef(ptr %b)
  ret void
}

; Before the side exit of a call that raised.
define void @sot.note_failure(ptr %frame) noinline {
  call void @keep_error(ptr %frame->failure)
  ret void
}

; In nanoseconds. It may jump either way.
define i64 @sot.now() {
  %time = alloca [2 x i64]
  call i32 @timespec_get(ptr %time, i32 1)
  %seconds = load i64, ptr %time
  %fraction_at = getelementptr i64, ptr %time, i64 1
  ; A `long`, which has 32 bits on Windows.
  %narrow_fraction = load i32, ptr %fraction_at
  %fraction = zext i32 %narrow_fraction to i64
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %fraction
  ret i64 %now
}

; Calls the poller of the graph's context, if it has one. Returns false with an error set.
define internal i1 @call_poller(ptr %frame, i64 %exit) noinline {
entry:
  %argument = alloca ptr
  %inputs = load ptr, ptr %frame->inputs
  %has_none = icmp eq ptr %inputs, null
  br i1 %has_none, label %succeed, label %look
look:
  %old = load ptr, ptr %frame->poller
  %absent = icmp eq ptr %old, null
  br i1 %absent, label %make, label %number
make:
  %count = load i64, ptr %frame->input_count
  %end = getelementptr ptr, ptr %inputs, i64 %count
  %last = getelementptr ptr, ptr %end, i64 -1
  %context = load ptr, ptr %last
  %monitor = load ptr, ptr %context->tuple_items
  %new = call ptr @PyObject_Vectorcall(ptr %monitor, ptr %inputs, i64 %count, ptr null)
  store ptr %new, ptr %frame->poller
  %unmade = icmp eq ptr %new, null
  br i1 %unmade, label %fail, label %number
number:
  %index = call ptr @PyLong_FromLongLong(i64 %exit)
  %lost = icmp eq ptr %index, null
  br i1 %lost, label %fail, label %call
call:
  store ptr %index, ptr %argument
  %poller = load ptr, ptr %frame->poller
  %answer = call ptr @PyObject_Vectorcall(ptr %poller, ptr %argument, i64 1, ptr null)
  call void @Py_DecRef(ptr %index)
  call void @Py_DecRef(ptr %answer)
  %raised = icmp eq ptr %answer, null
  br i1 %raised, label %fail, label %succeed
succeed:
  ret i1 true
fail:
  ret i1 false
}

; Runs signal handlers and the poller, and returns whether one has raised. Getting the GIL back from a busy thread takes
; milliseconds, so that is done seldom, and a loop that will need it again soon is not `eager` to release it. The heads of
; loops have a clock of their own, or the polls midway would take every turn.
define preserve_mostcc i1 @sot.poll(ptr %frame, i64 %exit, i1 %eager) {
  %error = load ptr, ptr %frame->error
  %stopped = icmp ne ptr %error, null
  br i1 %stopped, label %again, label %clock
again:
  ret i1 true
clock:
  %now = call i64 @sot.now()
  %is_midway = icmp eq i64 %exit, $MIDWAY
  %polled = select i1 %is_midway, ptr %frame->polled_midway, ptr %frame->polled
  %last = load i64, ptr %polled
  %is_first = icmp eq i64 %last, 0
  br i1 %is_first, label %start, label %compare
start:
  %earlier = sub i64 %now, $HEAD_START
  store i64 %earlier, ptr %polled
  br label %carry_on
compare:
  %elapsed = sub i64 %now, %last
  %due = icmp ugt i64 %elapsed, $POLL_NANOSECONDS
  br i1 %due, label %check, label %carry_on
check:
  store i64 %now, ptr %polled
  call void @sot.hold_gil(ptr %frame)
  %restored = call i1 @listen(ptr %frame, i1 false)
  br i1 %restored, label %handle, label %stop
handle:
  %status = call i32 @PyErr_CheckSignals()
  %raised = icmp ne i32 %status, 0
  br i1 %raised, label %stop, label %ask
ask:
  %goes_on = call i1 @call_poller(ptr %frame, i64 %exit)
  br i1 %goes_on, label %release, label %stop
carry_on:
  br i1 %eager, label %release, label %done
release:
  call void @sot.release_gil(ptr %frame)
  br label %done
done:
  ret i1 false
stop:
  call void @keep_error(ptr %frame->error)
  ret i1 true
}

; Polls if the work so far has been long enough to release the GIL.
define preserve_mostcc i1 @sot.poll_if_released(ptr %frame) {
  %thread = load ptr, ptr %frame->thread
  %held = icmp eq ptr %thread, null
  br i1 %held, label %skip, label %poll
skip:
  ret i1 false
poll:
  %raised = call preserve_mostcc i1 @sot.poll(ptr %frame, i64 $MIDWAY, i1 true)
  ret i1 %raised
}

; Notes, with no need of the GIL, that a site may have had a floating-point error of a class not yet `seen` there.
; The record has a link, its length, the site, the class, the stamp and the words.
define preserve_mostcc void @sot.event(ptr %frame, ptr %seen, i64 %site, i8 %class, i64 %stamp, ptr %words, i64 %count) noinline {
  %mark = getelementptr i8, ptr %seen, i64 %site
  %before = load atomic i8, ptr %mark unordered, align 1
  %after = or i8 %before, %class
  %known = icmp eq i8 %before, %after
  br i1 %known, label %done, label %allocate
allocate:
  store atomic i8 %after, ptr %mark unordered, align 1
  %bytes = shl i64 %count, 3
  %length = add i64 %bytes, 24
  %total = add i64 %length, 16
  %record = call ptr @malloc(i64 %total)
  %failed = icmp eq ptr %record, null
  br i1 %failed, label %done, label %fill
fill:
  %new = xor i8 %before, %after
  %wide = zext i8 %new to i64
  store i64 %length, ptr %record->length
  store i64 %site, ptr %record->site
  store i64 %wide, ptr %record->class
  store i64 %stamp, ptr %record->stamp
  call void @llvm.memmove.p0.p0.i64(ptr %record->operands, ptr %words, i64 %bytes, i1 false)
  %older = atomicrmw xchg ptr %frame->events, ptr %record acq_rel
  store ptr %older, ptr %record
  br label %done
done:
  ret void
}

; Of the doubles that `count` indices name: 1 if one is a NaN, 2 if one is infinite, and 4 if one is zero.
define internal i8 @classify(ptr %words, ptr %indices, i64 %count) alwaysinline {
entry:
  br label %each
each:
  %k = phi i64 [0, %entry], [%next, %each]
  %before = phi i8 [0, %entry], [%after, %each]
  %index_at = getelementptr i32, ptr %indices, i64 %k
  %index = load i32, ptr %index_at
  %word = getelementptr double, ptr %words, i32 %index
  %x = load double, ptr %word
  %size = call double @llvm.fabs.f64(double %x)
  %is_nan = fcmp uno double %x, 0.0
  %is_infinite = fcmp oeq double %size, 0x7FF0000000000000
  %is_zero = fcmp oeq double %x, 0.0
  %a = select i1 %is_zero, i8 4, i8 0
  %b = select i1 %is_infinite, i8 2, i8 %a
  %c = select i1 %is_nan, i8 1, i8 %b
  %after = or i8 %before, %c
  %next = add i64 %k, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %each, label %done
done:
  ret i8 %after
}

; Finds the operations that made a NaN from none, or an infinity from finite operands. The table has the number of
; rows, the number of words, and for each operation its site, two indices of results and four of operands.
define preserve_mostcc void @sot.suspect(ptr %frame, ptr %seen, ptr %table, i64 %stamp, ptr %words) {
entry:
  %rows = load i32, ptr %table
  %narrow_count = load i32, ptr %table->extra
  %count = zext i32 %narrow_count to i64
  br label %each
each:
  %k = phi i32 [0, %entry], [%next, %advance]
  %row = getelementptr [7 x i32], ptr %table->rows, i32 %k
  %results = getelementptr i32, ptr %row, i64 1
  %operands = getelementptr i32, ptr %row, i64 3
  %made = call i8 @classify(ptr %words, ptr %results, i64 2)
  %given = call i8 @classify(ptr %words, ptr %operands, i64 4)
  %given_nan = and i8 %given, 1
  %tainted = mul i8 %given_nan, 3
  %excused = or i8 %given, %tainted
  %blamed = xor i8 %excused, 3
  %new = and i8 %made, %blamed
  %errors = and i8 %new, 3
  %any = icmp ne i8 %errors, 0
  br i1 %any, label %note, label %advance
note:
  %zero = and i8 %given, 4
  %class = shl i8 %errors, %zero
  %narrow_site = load i32, ptr %row
  %site = zext i32 %narrow_site to i64
  call preserve_mostcc void @sot.event(ptr %frame, ptr %seen, i64 %site, i8 %class, i64 %stamp, ptr %words, i64 %count)
  br label %advance
advance:
  %next = add i32 %k, 1
  %more = icmp ult i32 %next, %rows
  br i1 %more, label %each, label %done
done:
  ret void
}

; Frees a chain of records, after making them keys of `pending`, oldest first, if there is one.
define internal void @drain(ptr %pending, ptr %newest) noinline {
entry:
  br label %reverse
reverse:
  %rest = phi ptr [%newest, %entry], [%older, %turn]
  %reversed = phi ptr [null, %entry], [%rest, %turn]
  %turned = icmp eq ptr %rest, null
  br i1 %turned, label %test, label %turn
turn:
  %older = load ptr, ptr %rest
  store ptr %reversed, ptr %rest
  br label %reverse
test:
  %record = phi ptr [%reversed, %reverse], [%newer, %free]
  %ended = icmp eq ptr %record, null
  br i1 %ended, label %done, label %each
each:
  %unwanted = icmp eq ptr %pending, null
  br i1 %unwanted, label %free, label %copy
copy:
  %length = load i64, ptr %record->length
  %key = call ptr @PyBytes_FromStringAndSize(ptr %record->site, i64 %length)
  %lost = icmp eq ptr %key, null
  br i1 %lost, label %settle, label %add
add:
  call i32 @PyDict_SetItem(ptr %pending, ptr %key, ptr @_Py_NoneStruct)
  call void @Py_DecRef(ptr %key)
  br label %settle
settle:
  call void @PyErr_Clear()
  br label %free
free:
  %newer = load ptr, ptr %record
  call void @free(ptr %record)
  br label %test
done:
  ret void
}

; The dict of this call's warnings so far, borrowed, or null with an error set.
define internal ptr @pending(ptr %frame) noinline {
entry:
  %old = load ptr, ptr %frame->pending
  %absent = icmp eq ptr %old, null
  br i1 %absent, label %make, label %update
make:
  %new = call ptr @PyDict_New()
  store ptr %new, ptr %frame->pending
  br label %update
update:
  %pending = phi ptr [%old, %entry], [%new, %make]
  %events = load ptr, ptr %frame->events
  store ptr null, ptr %frame->events
  call void @drain(ptr %pending, ptr %events)
  ret ptr %pending
}

define internal ptr @constant(ptr %frame, i32 %index) alwaysinline {
  %constants = load ptr, ptr %frame->constants
  %place = getelementptr ptr, ptr %constants, i32 %index
  %constant = load ptr, ptr %place
  ret ptr %constant
}

; Calls the constant that the table names with `pending`, in place of the first row, and the other rows. Returns a
; new reference, or null for a side exit.
define ptr @sot.call(ptr %frame, ptr %table, ptr %words, i1 %listens) {
  call void @sot.hold_gil(ptr %frame)
  %ready = call i1 @listen(ptr %frame, i1 %listens)
  br i1 %ready, label %gather, label %fail
gather:
  %pending = call ptr @pending(ptr %frame)
  %starved = icmp eq ptr %pending, null
  br i1 %starved, label %fail, label %box
box:
  %arguments = call ptr @box_all(ptr %frame, ptr %table, ptr %words)
  %lost = icmp eq ptr %arguments, null
  br i1 %lost, label %fail, label %call
call:
  %placeholder = load ptr, ptr %arguments->tuple_items
  call void @Py_IncRef(ptr %pending)
  store ptr %pending, ptr %arguments->tuple_items
  call void @Py_DecRef(ptr %placeholder)
  %index = load i32, ptr %table->extra
  %function = call ptr @constant(ptr %frame, i32 %index)
  call void @Py_IncRef(ptr %function)
  %result = call ptr @PyObject_Call(ptr %function, ptr %arguments, ptr null)
  call void @Py_DecRef(ptr %function)
  call void @Py_DecRef(ptr %arguments)
  %raised = icmp eq ptr %result, null
  br i1 %raised, label %fail, label %done
done:
  ret ptr %result
fail:
  call void @sot.note_failure(ptr %frame)
  ret ptr null
}

; Whether the result of a call is the array that the graph expects. The table has its rank, the flags that it needs,
; and for each axis from the innermost: its number, its size or -1 for any, and whether it is packed. Each must step past
; all that those before it span. Where that does not hold, `in_full` decides.
define i1 @sot.conforms(ptr %frame, ptr %place, ptr %dtype, i64 %itemsize, ptr %table, ptr %in_full) {
entry:
  %object = load ptr, ptr %place
  %class = load ptr, ptr %object->type
  %is_array = icmp eq ptr %class, @sot.PyArray_Type
  br i1 %is_array, label %compare, label %ask
compare:
  ; The dtype of an unpickled array is another object.
  %descr = load ptr, ptr %object->descr
  %equal = call i32 @PyObject_RichCompareBool(ptr %descr, ptr %dtype, i32 $PY_EQ)
  switch i32 %equal, label %fail [i32 0, label %ask  i32 1, label %fields]
fields:
  %rank = load i32, ptr %table
  %wanted = load i32, ptr %table->extra
  %nd = load i32, ptr %object->nd
  %flags = load i32, ptr %object->flags
  %shape = load ptr, ptr %object->shape
  %strides = load ptr, ptr %object->strides
  %mask = or i32 %wanted, $WARNS_ON_WRITE
  %masked = and i32 %flags, %mask
  %has_rank = icmp eq i32 %nd, %rank
  %has_flags = icmp eq i32 %masked, %wanted
  %is_plain = and i1 %has_rank, %has_flags
  br i1 %is_plain, label %test, label %ask
test:
  %k = phi i32 [0, %fields], [%next, %each]
  %extent = phi i64 [%itemsize, %fields], [%spanned, %each]
  %more = icmp ult i32 %k, %rank
  br i1 %more, label %each, label %done
each:
  %row_at = getelementptr [3 x i32], ptr %table->rows, i32 %k
  %row = load [3 x i32], ptr %row_at
  %axis = extractvalue [3 x i32] %row, 0
  %narrow = extractvalue [3 x i32] %row, 1
  %packed = extractvalue [3 x i32] %row, 2
  %expected = sext i32 %narrow to i64
  %size_at = getelementptr i64, ptr %shape, i32 %axis
  %size = load i64, ptr %size_at
  %stride_at = getelementptr i64, ptr %strides, i32 %axis
  %stride = load i64, ptr %stride_at
  %step = call i64 @llvm.abs.i64(i64 %stride, i1 false)
  %is_any = icmp eq i64 %expected, -1
  %is_equal = icmp eq i64 %size, %expected
  %has_size = or i1 %is_any, %is_equal
  %is_packed = icmp ne i32 %packed, 0
  %touches = icmp eq i64 %stride, %extent
  %clears = icmp sge i64 %step, %extent
  %steps = select i1 %is_packed, i1 %touches, i1 %clears
  %is_single = icmp ule i64 %size, 1
  %has_stride = or i1 %steps, %is_single
  %fits = and i1 %has_size, %has_stride
  %last = sub i64 %size, 1
  %reach = mul i64 %step, %last
  %spanned = add i64 %extent, %reach
  %next = add i32 %k, 1
  br i1 %fits, label %test, label %ask
ask:
  %answer = call ptr @PyObject_Vectorcall(ptr %in_full, ptr %place, i64 1, ptr null)
  call void @Py_DecRef(ptr %answer)
  %raised = icmp eq ptr %answer, null
  br i1 %raised, label %fail, label %told
told:
  %agrees = icmp ne ptr %answer, @_Py_FalseStruct
  ret i1 %agrees
done:
  ret i1 true
fail:
  call void @sot.note_failure(ptr %frame)
  ret i1 false
}

define internal ptr @or_none(ptr %object) {
  %absent = icmp eq ptr %object, null
  %result = select i1 %absent, ptr @_Py_NoneStruct, ptr %object
  ret ptr %result
}

; Has constant 0 finish the outcome, whose reference it takes.
define internal ptr @finish(ptr %frame, ptr %outcome, i64 %stamp) noinline {
entry:
  %arguments = alloca [5 x ptr]
  %pending = call ptr @pending(ptr %frame)
  %starved = icmp eq ptr %pending, null
  br i1 %starved, label %done, label %number
number:
  %boxed_stamp = call ptr @PyLong_FromLongLong(i64 %stamp)
  %lost = icmp eq ptr %boxed_stamp, null
  br i1 %lost, label %done, label %call
call:
  %error = load ptr, ptr %frame->error
  %given_error = call ptr @or_none(ptr %error)
  %a = insertvalue [5 x ptr] poison, ptr %outcome, 0
  %b = insertvalue [5 x ptr] %a, ptr %pending, 1
  %c = insertvalue [5 x ptr] %b, ptr %boxed_stamp, 2
  %d = insertvalue [5 x ptr] %c, ptr %given_error, 3
  %failure = load ptr, ptr %frame->failure
  %given_failure = call ptr @or_none(ptr %failure)
  %e = insertvalue [5 x ptr] %d, ptr %given_failure, 4
  store [5 x ptr] %e, ptr %arguments
  %function = call ptr @constant(ptr %frame, i32 0)
  %finished = call ptr @PyObject_Vectorcall(ptr %function, ptr %arguments, i64 5, ptr null)
  call void @Py_DecRef(ptr %boxed_stamp)
  br label %done
done:
  %result = phi ptr [null, %entry], [null, %number], [%finished, %call]
  call void @Py_DecRef(ptr %outcome)
  ret ptr %result
}

; Ends the call: boxes what the table lists, empties every slot, and returns the outcome.
; Without a table, memory has run out.
define ptr @sot.leave(ptr %frame, ptr %table, i64 %stamp, ptr %words) {
entry:
  call void @sot.hold_gil(ptr %frame)
  %poller = load ptr, ptr %frame->poller
  call void @Py_DecRef(ptr %poller)
  %restored = call i1 @listen(ptr %frame, i1 false)
  %offered = select i1 %restored, ptr %table, ptr null
  %starved = icmp eq ptr %offered, null
  br i1 %starved, label %empty, label %box
box:
  %boxed = call ptr @box_all(ptr %frame, ptr %table, ptr %words)
  br label %empty
empty:
  %outcome = phi ptr [null, %entry], [%boxed, %box]
  %count = load i64, ptr %frame->slot_count
  br label %test
test:
  %k = phi i64 [0, %empty], [%next, %each], [%next, %drop]
  %more = icmp ult i64 %k, %count
  br i1 %more, label %each, label %emptied
each:
  %slot = getelementptr ptr, ptr %frame->slots, i64 %k
  %owner = load ptr, ptr %slot
  %next = add i64 %k, 1
  %counted = call i1 @is_cell(ptr %owner)
  br i1 %counted, label %drop, label %test
drop:
  call void @sot.drop(ptr %frame, ptr %slot)
  br label %test
emptied:
  %events = load ptr, ptr %frame->events
  %lost = icmp eq ptr %outcome, null
  br i1 %lost, label %fail, label %survey
fail:
  call void @drain(ptr null, ptr %events)
  call ptr @PyErr_NoMemory()
  br label %clean
survey:
  %error = load ptr, ptr %frame->error
  %failure = load ptr, ptr %frame->failure
  %signalled = icmp ne ptr %error, null
  %failed = icmp ne ptr %failure, null
  %interrupted = or i1 %signalled, %failed
  %eventful = icmp ne ptr %events, null
  %unfinished = or i1 %interrupted, %eventful
  br i1 %unfinished, label %finish, label %look
look:
  %pending = load ptr, ptr %frame->pending
  %quiet = icmp eq ptr %pending, null
  br i1 %quiet, label %done, label %measure
done:
  ret ptr %outcome
measure:
  %size = call i64 @PyDict_Size(ptr %pending)
  %strays = call i64 @PyDict_Size(ptr @sot.heard)
  %waiting = or i64 %size, %strays
  %warns = icmp ne i64 %waiting, 0
  br i1 %warns, label %finish, label %clean
finish:
  %finished = call ptr @finish(ptr %frame, ptr %outcome, i64 %stamp)
  br label %clean
clean:
  %result = phi ptr [null, %fail], [%outcome, %measure], [%finished, %finish]
  %old_pending = load ptr, ptr %frame->pending
  %old_error = load ptr, ptr %frame->error
  call void @Py_DecRef(ptr %old_pending)
  call void @Py_DecRef(ptr %old_error)
  %old_failure = load ptr, ptr %frame->failure
  call void @Py_DecRef(ptr %old_failure)
  ret ptr %result
}

; Ends a call whose guards failed.
define ptr @sot.miss(ptr %frame) {
  %table = alloca i64
  store i64 0, ptr %table
  %outcome = call ptr @sot.leave(ptr %frame, ptr %table, i64 -1, ptr null)
  %raised = icmp eq ptr %outcome, null
  br i1 %raised, label %fail, label %done
fail:
  ret ptr null
done:
  call void @Py_DecRef(ptr %outcome)
  call void @Py_IncRef(ptr @_Py_NoneStruct)
  ret ptr @_Py_NoneStruct
}

; Forgets the events since `older` was the newest, and that any site has been seen.
define void @sot.rewind(ptr %frame, ptr %older, ptr %seen, i64 %sites) {
entry:
  %newest = load ptr, ptr %frame->events
  store ptr %older, ptr %frame->events
  call void @llvm.memset.p0.i64(ptr %seen, i8 0, i64 %sites, i1 false)
  br label %test
test:
  %record = phi ptr [%newest, %entry], [%next, %free]
  %reached = icmp eq ptr %record, %older
  br i1 %reached, label %done, label %free
free:
  %next = load ptr, ptr %record
  call void @free(ptr %record)
  br label %test
done:
  ret void
}
