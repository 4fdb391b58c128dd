; Turns what native code holds into Python objects. All of it needs the GIL, and gives null with an error set.

declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare ptr @PyTuple_New(i64)
declare ptr @PyBool_FromLong(i64)
declare ptr @PyLong_FromLongLong(i64)
declare i64 @PyLong_AsLongLong(ptr)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
declare ptr @PyFloat_FromDouble(double)
declare ptr @PyComplex_FromDoubles(double, double)
declare i32 @PyList_Append(ptr, ptr)
declare i64 @PyList_Size(ptr)
declare ptr @PyList_GetItemRef(ptr, i64)
declare i32 @PyList_SetItem(ptr, i64, ptr)
declare ptr @sot.PyArray_Scalar(ptr, ptr, ptr)
declare ptr @sot.PyArray_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)
declare i32 @sot.PyArray_SetBaseObject(ptr, ptr)
@sot.PyArray_Type = external global i8
@_Py_NoneStruct = external global i8
; Points to the capsule around `sot.handler`.
@sot.capsule = global ptr null

; A new array over memory that it does not own, with the strides after the sizes. Without an owner it has no base.
define internal ptr @wrap(ptr %owner, ptr %dtype, i64 %rank, i32 %mask, ptr %data, ptr %sizes) noinline {
entry:
  %based = icmp ne ptr %owner, null
  br i1 %based, label %find, label %make
find:
  %found = call ptr @sot.object(ptr %owner)
  %lost = icmp eq ptr %found, null
  br i1 %lost, label %none, label %inherit
none:
  ret ptr null
inherit:
  %inherited = load i32, ptr %found->flags
  br label %make
make:
  %base = phi ptr [null, %entry], [%found, %inherit]
  %offered = phi i32 [$WRITEABLE, %entry], [%inherited, %inherit]
  %flags = and i32 %offered, %mask
  %strides = getelementptr i64, ptr %sizes, i64 %rank
  %nd = trunc i64 %rank to i32
  call void @Py_IncRef(ptr %dtype)
  %array = call ptr @sot.PyArray_NewFromDescr(
    ptr @sot.PyArray_Type, ptr %dtype, i32 %nd, ptr %sizes, ptr %strides, ptr %data, i32 %flags, ptr null)
  %made = icmp ne ptr %array, null
  %links = and i1 %made, %based
  br i1 %links, label %link, label %done
link:
  call void @Py_IncRef(ptr %base)
  call i32 @sot.PyArray_SetBaseObject(ptr %array, ptr %base)
  br label %done
done:
  ret ptr %array
}

; A borrowed reference to the one object that stands for an owner.
define ptr @sot.object(ptr %cell) noinline {
  %counted = call i1 @is_cell(ptr %cell)
  br i1 %counted, label %look, label %plain
plain:
  %untagged = getelementptr i8, ptr %cell, i64 -1
  %undefined = icmp eq ptr %cell, null
  %given = select i1 %undefined, ptr @_Py_NoneStruct, ptr %untagged
  ret ptr %given
look:
  %known = load ptr, ptr %cell->object
  %boxed = icmp ne ptr %known, null
  br i1 %boxed, label %found, label %make
found:
  ret ptr %known
make:
  %parent = load ptr, ptr %cell->parent
  %dtype = load ptr, ptr %cell->dtype
  %rank = load i64, ptr %cell->rank
  %data = load ptr, ptr %cell->start
  %is_new = icmp eq ptr %parent, null
  %own_mask = load i32, ptr %cell->mask
  %mask = select i1 %is_new, i32 $WRITEABLE, i32 %own_mask
  %array = call ptr @wrap(ptr %parent, ptr %dtype, i64 %rank, i32 %mask, ptr %data, ptr %cell->sizes)
  store ptr %array, ptr %cell->object
  %made = icmp ne ptr %array, null
  %owns = and i1 %made, %is_new
  br i1 %owns, label %give, label %done
give:
  %flags = load i32, ptr %array->flags
  %owning = or i32 %flags, $OWNDATA
  store i32 %owning, ptr %array->flags
  %capsule = load ptr, ptr @sot.capsule
  call void @Py_IncRef(ptr %capsule)
  store ptr %capsule, ptr %array->handler
  br label %done
done:
  ret ptr %array
}

; A new reference to what one row of a table describes: a code, the first of its words, a constant and a rank.
define ptr @sot.box(ptr %frame, ptr %row, ptr %words) noinline {
entry:
  %code = load i32, ptr %row
  %offset = load i32, ptr %row->first_word
  %index = load i32, ptr %row->constant
  %constants = load ptr, ptr %frame->constants
  %constant_at = getelementptr ptr, ptr %constants, i32 %index
  %constant = load ptr, ptr %constant_at
  %first = getelementptr i64, ptr %words, i32 %offset
  %second = getelementptr i64, ptr %first, i64 1
  switch i32 %code, label %borrowed [
    i32 $BOOL, label %bool  i32 $INT, label %int  i32 $FLOAT, label %float  i32 $COMPLEX, label %complex
    i32 $SCALAR, label %scalar  i32 $OWNER, label %owner  i32 $VIEW, label %view  i32 $READ_ONLY_VIEW, label %view
  ]
bool:
  %byte = load i8, ptr %first
  %truth = zext i8 %byte to i64
  %as_bool = call ptr @PyBool_FromLong(i64 %truth)
  ret ptr %as_bool
int:
  %integer = load i64, ptr %first
  %as_int = call ptr @PyLong_FromLongLong(i64 %integer)
  ret ptr %as_int
float:
  %number = load double, ptr %first
  %as_float = call ptr @PyFloat_FromDouble(double %number)
  ret ptr %as_float
complex:
  %real = load double, ptr %first
  %imag = load double, ptr %second
  %as_complex = call ptr @PyComplex_FromDoubles(double %real, double %imag)
  ret ptr %as_complex
scalar:
  %as_scalar = call ptr @sot.PyArray_Scalar(ptr %first, ptr %constant, ptr null)
  ret ptr %as_scalar
view:
  %base = load ptr, ptr %first
  %data = load ptr, ptr %second
  %sizes = getelementptr i64, ptr %first, i64 2
  %narrow_rank = load i32, ptr %row->axes
  %rank = zext i32 %narrow_rank to i64
  %inherits = icmp eq i32 %code, $VIEW
  %mask = select i1 %inherits, i32 $INHERITED, i32 0
  %as_view = call ptr @wrap(ptr %base, ptr %constant, i64 %rank, i32 %mask, ptr %data, ptr %sizes)
  ret ptr %as_view
owner:
  %cell = load ptr, ptr %first
  %held = call ptr @sot.object(ptr %cell)
  br label %borrowed
borrowed:
  %object = phi ptr [%constant, %entry], [%held, %owner]
  call void @Py_IncRef(ptr %object)
  ret ptr %object
}

; A new tuple. The table has the number of rows, one more number, and the rows.
define internal ptr @box_all(ptr %frame, ptr %table, ptr %words) noinline {
entry:
  %narrow_count = load i32, ptr %table
  %count = zext i32 %narrow_count to i64
  %tuple = call ptr @PyTuple_New(i64 %count)
  %failed = icmp eq ptr %tuple, null
  br i1 %failed, label %done, label %test
test:
  %k = phi i64 [0, %entry], [%next, %item]
  %more = icmp ult i64 %k, %count
  br i1 %more, label %item, label %done
item:
  %row = getelementptr [4 x i32], ptr %table->rows, i64 %k
  %object = call ptr @sot.box(ptr %frame, ptr %row, ptr %words)
  %place = getelementptr ptr, ptr %tuple->tuple_items, i64 %k
  store ptr %object, ptr %place
  %next = add i64 %k, 1
  %lost = icmp eq ptr %object, null
  br i1 %lost, label %abandon, label %test
abandon:
  call void @Py_DecRef(ptr %tuple)
  ret ptr null
done:
  ret ptr %tuple
}
