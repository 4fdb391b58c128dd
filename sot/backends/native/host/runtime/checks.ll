; What a compiled graph makes sure of before it starts.

declare i32 @memcmp(ptr, ptr, i64)
declare i32 @PyContextVar_Get(ptr, ptr, ptr)
declare ptr @PyDict_GetItemWithError(ptr, ptr)
@PyList_Type = external global i8
@_Py_FalseStruct = external global i8
; Objects of `strictness.py`.
@sot.error_state = external global i8
@sot.warnings = external global i8
@sot.filters = external global i8
@sot.verdict = external global i8
@sot.judge = external global i8

; 1 if floating-point errors need exact treatment, 0 if not, and -1 with an error set. The verdict stands while the
; error state and the filters are the very objects that it was reached for.
define i32 @sot.is_strict() {
  %place = alloca ptr
  %items = load ptr, ptr @sot.verdict->list_items
  %verdict = load ptr, ptr %items
  %known = load [3 x ptr], ptr %verdict->tuple_items
  %known_state = extractvalue [3 x ptr] %known, 0
  %known_filters = extractvalue [3 x ptr] %known, 1
  %known_answer = extractvalue [3 x ptr] %known, 2
  store ptr null, ptr %place
  call i32 @PyContextVar_Get(ptr @sot.error_state, ptr null, ptr %place)
  %state = load ptr, ptr %place
  call void @Py_DecRef(ptr %state)
  %filters = call ptr @PyDict_GetItemWithError(ptr @sot.warnings, ptr @sot.filters)
  %same_state = icmp eq ptr %state, %known_state
  %present = icmp ne ptr %filters, null
  %both = and i1 %same_state, %present
  br i1 %both, label %kind, label %judge
kind:
  %type = load ptr, ptr %filters->type
  %is_list = icmp eq ptr %type, @PyList_Type
  br i1 %is_list, label %length, label %judge
length:
  %count = load i64, ptr %filters->size
  %known_count = load i64, ptr %known_filters->size
  %same_count = icmp eq i64 %count, %known_count
  br i1 %same_count, label %compare, label %judge
compare:
  %entries = load ptr, ptr %filters->list_items
  %bytes = shl i64 %count, 3
  %order = call i32 @memcmp(ptr %entries, ptr %known_filters->tuple_items, i64 %bytes)
  %same = icmp eq i32 %order, 0
  br i1 %same, label %answer, label %judge
judge:
  %new_answer = call ptr @PyObject_Vectorcall(ptr @sot.judge, ptr null, i64 0, ptr null)
  call void @Py_DecRef(ptr %new_answer)
  %raised = icmp eq ptr %new_answer, null
  br i1 %raised, label %fail, label %answer
fail:
  ret i32 -1
answer:
  %bool = phi ptr [%known_answer, %compare], [%new_answer, %judge]
  %strict = icmp ne ptr %bool, @_Py_FalseStruct
  %result = zext i1 %strict to i32
  ret i32 %result
}

; Whether a written array meets one of another group. The table has the number of arrays, the number of written ones,
; which come first, and for each its position among the arguments, its item size and its group. Each takes two words.
define i1 @sot.overlap(ptr %arguments, ptr %table, ptr %words) {
entry:
  %count = load i32, ptr %table
  %written = load i32, ptr %table->extra
  br label %each
each:
  %k = phi i32 [0, %entry], [%next, %advance]
  %row_at = getelementptr [3 x i32], ptr %table->rows, i32 %k
  %row = load [3 x i32], ptr %row_at
  %position = extractvalue [3 x i32] %row, 0
  %item = extractvalue [3 x i32] %row, 1
  %group = extractvalue [3 x i32] %row, 2
  %argument = getelementptr ptr, ptr %arguments, i32 %position
  %array = load ptr, ptr %argument
  %data = load i64, ptr %array->data
  %rank = load i32, ptr %array->nd
  %sizes = load ptr, ptr %array->shape
  %strides = load ptr, ptr %array->strides
  %wide_item = zext i32 %item to i64
  %first_end = add i64 %data, %wide_item
  br label %axes
axes:
  %axis = phi i32 [0, %each], [%next_axis, %widen]
  %low = phi i64 [%data, %each], [%lower, %widen]
  %high = phi i64 [%first_end, %each], [%higher, %widen]
  %more_axes = icmp ult i32 %axis, %rank
  br i1 %more_axes, label %widen, label %record
widen:
  %size_at = getelementptr i64, ptr %sizes, i32 %axis
  %size = load i64, ptr %size_at
  %stride_at = getelementptr i64, ptr %strides, i32 %axis
  %stride = load i64, ptr %stride_at
  %last = sub i64 %size, 1
  %reach = mul i64 %last, %stride
  %backwards = icmp slt i64 %reach, 0
  %below = select i1 %backwards, i64 %reach, i64 0
  %above = select i1 %backwards, i64 0, i64 %reach
  %lower = add i64 %low, %below
  %higher = add i64 %high, %above
  %next_axis = add i32 %axis, 1
  br label %axes
record:
  %low_at = getelementptr [2 x i64], ptr %words, i32 %k, i32 0
  %high_at = getelementptr [2 x i64], ptr %words, i32 %k, i32 1
  store i64 %low, ptr %low_at
  store i64 %high, ptr %high_at
  %is_written = icmp ult i32 %k, %written
  %rivals = select i1 %is_written, i32 %k, i32 %written
  br label %others
others:
  %j = phi i32 [0, %record], [%next_other, %meet]
  %more_others = icmp ult i32 %j, %rivals
  br i1 %more_others, label %meet, label %advance
meet:
  %other_at = getelementptr [2 x i64], ptr %words, i32 %j
  %other = load [2 x i64], ptr %other_at
  %other_low = extractvalue [2 x i64] %other, 0
  %other_high = extractvalue [2 x i64] %other, 1
  %other_group_at = getelementptr [3 x i32], ptr %table->rows, i32 %j, i32 2
  %other_group = load i32, ptr %other_group_at
  %starts_before = icmp ult i64 %low, %other_high
  %ends_after = icmp ult i64 %other_low, %high
  %meets = and i1 %starts_before, %ends_after
  %apart = icmp ne i32 %group, %other_group
  %clashes = and i1 %meets, %apart
  %next_other = add i32 %j, 1
  br i1 %clashes, label %yes, label %others
advance:
  %next = add i32 %k, 1
  %more = icmp ult i32 %next, %count
  br i1 %more, label %each, label %no
yes:
  ret i1 true
no:
  ret i1 false
}
