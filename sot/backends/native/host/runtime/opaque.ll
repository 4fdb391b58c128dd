; Opaque calls. `graph/opaque.py` says what a watch and its rows are, and `opaque_call` there what all this does.

declare ptr @PyObject_GetAttr(ptr, ptr)
declare ptr @PyObject_GenericGetDict(ptr, ptr)
declare i64 @PyObject_Size(ptr)
declare i32 @sot.PyDict_Watch(i32, ptr)

; Which of CPython's watchers of dicts is ours, or -1. It counts their changes, by a hash of their addresses.
@sot.dict_watcher = global i32 -1
@changes = internal global [1024 x i64] zeroinitializer

define internal ptr @counter(ptr %dict) alwaysinline {
  %address = ptrtoint ptr %dict to i64
  %block = lshr i64 %address, 6
  %index = and i64 %block, 1023
  %place = getelementptr i64, ptr @changes, i64 %index
  ret ptr %place
}

define i32 @sot.count_change(i32 %event, ptr %dict, ptr %key, ptr %value) {
  %place = call ptr @counter(ptr %dict)
  %before = load i64, ptr %place
  %after = add i64 %before, 1
  store i64 %after, ptr %place
  ret i32 0
}

; Whether the dict is known not to have changed since its version was put in `known`, which starts as -1.
define internal i1 @is_unchanged(ptr %dict, ptr %known) alwaysinline {
entry:
  %old = load i64, ptr %known
  br i1 $HAS_VERSIONS, label %compare, label %count
count:
  %watcher = load i32, ptr @sot.dict_watcher
  %is_blind = icmp slt i32 %watcher, 0
  %is_first = icmp eq i64 %old, -1
  %counted = call ptr @counter(ptr %dict)
  br i1 %is_blind, label %no, label %ready
no:
  ret i1 false
ready:
  br i1 %is_first, label %watch, label %compare
watch:
  call i32 @sot.PyDict_Watch(i32 %watcher, ptr %dict)
  br label %compare
compare:
  %changes = phi ptr [null, %entry], [%counted, %ready], [%counted, %watch]
  %place = select i1 $HAS_VERSIONS, ptr %dict->version, ptr %changes
  %version = load i64, ptr %place
  store i64 %version, ptr %known
  %same = icmp eq i64 %version, %old
  ret i1 %same
}

define internal ptr @watched(ptr %watch, i64 %position) alwaysinline {
  %items = load ptr, ptr %watch->list_items
  %place = getelementptr ptr, ptr %items, i64 %position
  %item = load ptr, ptr %place
  ret ptr %item
}

define internal i64 @mix(i64 %digest, i64 %word) alwaysinline {
  %joined = xor i64 %digest, %word
  %spread = mul i64 %joined, 2177342782468422677
  %folded = lshr i64 %spread, 29
  %mixed = xor i64 %spread, %folded
  ret i64 %mixed
}

; Adds to a digest all that describes the object, if it is an array.
define internal i64 @outline(i64 %start, ptr %object) {
entry:
  %class = load ptr, ptr %object->type
  %is_array = icmp eq ptr %class, @sot.PyArray_Type
  br i1 %is_array, label %fields, label %other
other:
  ret i64 %start
fields:
  %data = load i64, ptr %object->data
  %descr = load i64, ptr %object->descr
  %flags = load i32, ptr %object->flags
  %rank = load i32, ptr %object->nd
  %shape = load ptr, ptr %object->shape
  %strides = load ptr, ptr %object->strides
  %wide_flags = zext i32 %flags to i64
  %a = call i64 @mix(i64 %start, i64 %data)
  %b = call i64 @mix(i64 %a, i64 %descr)
  %c = call i64 @mix(i64 %b, i64 %wide_flags)
  br label %test
test:
  %k = phi i32 [0, %fields], [%next, %axis]
  %digest = phi i64 [%c, %fields], [%e, %axis]
  %more = icmp ult i32 %k, %rank
  br i1 %more, label %axis, label %done
axis:
  %size_at = getelementptr i64, ptr %shape, i32 %k
  %stride_at = getelementptr i64, ptr %strides, i32 %k
  %size = load i64, ptr %size_at
  %stride = load i64, ptr %stride_at
  %d = call i64 @mix(i64 %digest, i64 %size)
  %e = call i64 @mix(i64 %d, i64 %stride)
  %next = add i32 %k, 1
  br label %test
done:
  ret i64 %digest
}

; A digest of the arrays among the arguments, of which the watch is the first, and of those that it names.
define internal i64 @outline_all(ptr %arguments, i64 %count) {
entry:
  %watch = load ptr, ptr %arguments
  %table = call ptr @watched(ptr %watch, i64 $WATCH_ARRAYS)
  %bytes = load i64, ptr %table->size
  %named = lshr i64 %bytes, 3
  br label %test_given
test_given:
  %k = phi i64 [1, %entry], [%next, %given]
  %so_far = phi i64 [0, %entry], [%with_given, %given]
  %more = icmp ult i64 %k, %count
  br i1 %more, label %given, label %test_held
given:
  %place = getelementptr ptr, ptr %arguments, i64 %k
  %argument = load ptr, ptr %place
  %with_given = call i64 @outline(i64 %so_far, ptr %argument)
  %next = add i64 %k, 1
  br label %test_given
test_held:
  %j = phi i64 [0, %test_given], [%following, %held]
  %digest = phi i64 [%so_far, %test_given], [%with_held, %held]
  %further = icmp ult i64 %j, %named
  br i1 %further, label %held, label %done
held:
  %position_at = getelementptr i64, ptr %table->bytes, i64 %j
  %position = load i64, ptr %position_at
  %array = call ptr @watched(ptr %watch, i64 %position)
  %with_held = call i64 @outline(i64 %digest, ptr %array)
  %following = add i64 %j, 1
  br label %test_held
done:
  ret i64 %digest
}

; Whether every row of the watch holds. If not, an error may be set.
define internal i1 @rows_hold(ptr %watch) {
entry:
  %table = call ptr @watched(ptr %watch, i64 $WATCH_ROWS)
  %absent = call ptr @watched(ptr %watch, i64 $WATCH_ABSENT)
  %anything = call ptr @watched(ptr %watch, i64 $WATCH_ANYTHING)
  %bytes = load i64, ptr %table->size
  br label %test
test:
  %offset = phi i64 [0, %entry], [%next, %advance], [%beyond, %namespace]
  %more = icmp ult i64 %offset, %bytes
  br i1 %more, label %each, label %yes
each:
  %row_at = getelementptr i8, ptr %table->bytes, i64 %offset
  %row = load [4 x i64], ptr %row_at
  %kind = extractvalue [4 x i64] %row, 0
  %subject = extractvalue [4 x i64] %row, 1
  %key = extractvalue [4 x i64] %row, 2
  %position = extractvalue [4 x i64] %row, 3
  %next = add i64 %offset, 32
  %x = call ptr @watched(ptr %watch, i64 %subject)
  switch i64 %kind, label %dict [
    i64 $ROW_NAMESPACE, label %namespace  i64 $ROW_VARS, label %vars  i64 $ROW_ATTRIBUTE, label %attribute
    i64 $ROW_POINTER, label %pointer  i64 $ROW_ITEM, label %list  i64 $ROW_LENGTH, label %length
  ]
namespace:
  %known = getelementptr i64, ptr %row_at, i64 3
  %is_unchanged = call i1 @is_unchanged(ptr %x, ptr %known)
  %entries = shl i64 %key, 5
  %skipped = select i1 %is_unchanged, i64 %entries, i64 0
  %beyond = add i64 %next, %skipped
  br label %test
vars:
  %names = call ptr @PyObject_GenericGetDict(ptr %x, ptr null)
  call void @Py_DecRef(ptr %names)
  br label %compare
dict:
  %name = call ptr @watched(ptr %watch, i64 %key)
  %stored = call ptr @PyDict_GetItemWithError(ptr %x, ptr %name)
  br label %compare
attribute:
  %attribute_name = call ptr @watched(ptr %watch, i64 %key)
  %got = call ptr @PyObject_GetAttr(ptr %x, ptr %attribute_name)
  call void @Py_DecRef(ptr %got)
  br label %compare
pointer:
  %field = getelementptr i8, ptr %x, i64 %key
  %pointed = load ptr, ptr %field
  br label %compare
list:
  %size = load i64, ptr %x->size
  %inside = icmp ult i64 %key, %size
  %readable = and i1 %inside, $READS_LISTS
  br i1 %readable, label %item, label %no
item:
  %listed = call ptr @watched(ptr %x, i64 %key)
  br label %compare
length:
  %actual = call i64 @PyObject_Size(ptr %x)
  %as_long = icmp eq i64 %actual, %key
  br i1 %as_long, label %advance, label %no
compare:
  %found = phi ptr [%stored, %dict], [%names, %vars], [%got, %attribute], [%pointed, %pointer], [%listed, %item]
  %expected = call ptr @watched(ptr %watch, i64 %position)
  %lacks = icmp eq ptr %found, null
  %seen = select i1 %lacks, ptr %absent, ptr %found
  %is_same = icmp eq ptr %seen, %expected
  %is_free = icmp eq ptr %expected, %anything
  %holds = or i1 %is_same, %is_free
  br i1 %holds, label %advance, label %no
advance:
  br label %test
yes:
  ret i1 true
no:
  ret i1 false
}

; Whether the graph may go on. `arguments` starts with the watch. An error, as from a signal's handler, stays set.
define internal i32 @may_go_on(ptr %arguments) {
entry:
  %watch = load ptr, ptr %arguments
  %rest = call ptr @watched(ptr %watch, i64 $WATCH_REST)
  %held = call i1 @rows_hold(ptr %watch)
  br i1 %held, label %quick, label %slow
quick:
  %is_all = icmp eq ptr %rest, @_Py_NoneStruct
  br i1 %is_all, label %yes, label %ask
yes:
  ret i32 1
slow:
  call void @PyErr_Clear()
  %whole = call ptr @watched(ptr %watch, i64 $WATCH_HOLDS)
  br label %ask
ask:
  %test = phi ptr [%rest, %quick], [%whole, %slow]
  %answer = call ptr @PyObject_Vectorcall(ptr %test, ptr %arguments, i64 1, ptr null)
  call void @Py_DecRef(ptr %answer)
  %raised = icmp eq ptr %answer, null
  %agrees = icmp ne ptr %answer, @_Py_FalseStruct
  %as_number = zext i1 %agrees to i32
  %verdict = select i1 %raised, i32 -1, i32 %as_number
  ret i32 %verdict
}

; Gives a new reference to the result or to the exception. `status` gets 1 if the graph must leave, and 3 for an
; exception. With `has_effects`, `minds_errors` says that the graph could not go on under a strict error state.
define ptr @sot.opaque(ptr %frame, i64 %index, ptr %arguments, i64 %count, i1 %has_effects, i1 %minds_errors, ptr %status) {
entry:
  %error = alloca ptr
  store i64 0, ptr %status
  %watch = load ptr, ptr %arguments
  %sites = call ptr @watched(ptr %watch, i64 $WATCH_SITES)
  %site_at = getelementptr ptr, ptr %sites->tuple_items, i64 %index
  %site = load ptr, ptr %site_at
  %functions = load [2 x ptr], ptr %site->tuple_items
  %relay = extractvalue [2 x ptr] %functions, 0
  %flush = extractvalue [2 x ptr] %functions, 1
  %ready = call i1 @listen(ptr %frame, i1 false)
  br i1 %ready, label %choose, label %raised
choose:
  br i1 %has_effects, label %prepare, label %plain
plain:
  %value = call ptr @PyObject_Vectorcall(ptr %relay, ptr %arguments, i64 %count, ptr null)
  %failed = icmp eq ptr %value, null
  br i1 %failed, label %raised, label %give
give:
  ret ptr %value
prepare:
  %is_clean = icmp eq ptr %flush, @_Py_NoneStruct
  br i1 %is_clean, label %call, label %write
write:
  %none = call ptr @PyObject_Vectorcall(ptr %flush, ptr %arguments, i64 %count, ptr null)
  call void @Py_DecRef(ptr %none)
  %unwritten = icmp eq ptr %none, null
  br i1 %unwritten, label %raised, label %call
call:
  %before = call i64 @outline_all(ptr %arguments, i64 %count)
  %result = call ptr @PyObject_Vectorcall(ptr %relay, ptr %arguments, i64 %count, ptr null)
  %has_raised = icmp eq ptr %result, null
  br i1 %has_raised, label %raised, label %look
look:
  %verdict = call i32 @may_go_on(ptr %arguments)
  switch i32 %verdict, label %interrupted [i32 0, label %stale  i32 1, label %arrays]
arrays:
  %after = call i64 @outline_all(ptr %arguments, i64 %count)
  %alike = icmp eq i64 %before, %after
  br i1 %alike, label %errors, label %stale
errors:
  br i1 %minds_errors, label %judge, label %done
judge:
  %strictness = call i32 @sot.is_strict()
  switch i32 %strictness, label %interrupted [i32 0, label %done  i32 1, label %stale]
stale:
  store i64 1, ptr %status
  br label %done
done:
  ret ptr %result
interrupted:
  call void @Py_DecRef(ptr %result)
  br label %raised
raised:
  store i64 3, ptr %status
  call void @keep_error(ptr %error)
  %exception = load ptr, ptr %error
  ret ptr %exception
}
