; Cells, which count the references to an array and describe it, and the pool that large ones are reused from.
;
; An *owner* is null, a cell, or a Python object that outlives the call with its lowest bit set. The cell of a new
; array starts the block that holds its elements, and the word before the first element points back to it.

declare ptr @malloc(i64)
declare ptr @calloc(i64, i64)
declare void @free(ptr)
declare i32 @sot.madvise(ptr, i64, i32)
declare i32 @PyTraceMalloc_Track(i32, ptr, i64)
declare i32 @PyTraceMalloc_Untrack(i32, ptr)
declare ptr @PyGILState_GetThisThreadState()
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
declare void @llvm.memmove.p0.p0.i64(ptr, ptr, i64, i1)
declare i64 @llvm.umin.i64(i64, i64)
declare {i64, i1} @llvm.umul.with.overflow.i64(i64, i64)

; Oldest first. Whoever finds the lock taken does without the pool, so nothing waits, not even after a fork.
@pool = internal global [$POOL_BLOCKS x ptr] zeroinitializer
@count = internal global i64 0
@lock = internal global i32 0
@sot.pooled = global i64 0
; The bytes of large blocks that are in use, and the most that there have been.
@sot.used = global i64 0
@sot.peak = global i64 0

define internal ptr @remove(i64 %k) noinline {
  %place = getelementptr ptr, ptr @pool, i64 %k
  %cell = load ptr, ptr %place
  %count = load i64, ptr @count
  %left = sub i64 %count, 1
  store i64 %left, ptr @count
  %later = sub i64 %left, %k
  %bytes = shl i64 %later, 3
  %next = getelementptr ptr, ptr %place, i64 1
  call void @llvm.memmove.p0.p0.i64(ptr %place, ptr %next, i64 %bytes, i1 false)
  %capacity = load i64, ptr %cell->capacity
  %before = load i64, ptr @sot.pooled
  %after = sub i64 %before, %capacity
  store i64 %after, ptr @sot.pooled
  ret ptr %cell
}

; Frees the oldest blocks until there is room for one more, and at most `limit` bytes are left.
define internal void @trim(i64 %limit) noinline {
  br label %test
test:
  %pooled = load i64, ptr @sot.pooled
  %count = load i64, ptr @count
  %large = icmp ugt i64 %pooled, %limit
  %full = icmp eq i64 %count, $POOL_BLOCKS
  %over = or i1 %large, %full
  br i1 %over, label %evict, label %done
evict:
  %cell = call ptr @remove(i64 0)
  call void @free(ptr %cell)
  br label %test
done:
  ret void
}

; The newest pooled block that fits closely. Without one, the pool shrinks so that it adds little to the peak.
define internal ptr @reuse(i64 %bytes) {
entry:
  %taken = atomicrmw xchg ptr @lock, i32 1 acquire
  %busy = icmp ne i32 %taken, 0
  br i1 %busy, label %none, label %search
none:
  ret ptr null
search:
  %count = load i64, ptr @count
  %tolerance = lshr i64 %bytes, 3
  br label %test
test:
  %left = phi i64 [%count, %search], [%k, %try]
  %k = sub i64 %left, 1
  %more = icmp ne i64 %left, 0
  br i1 %more, label %try, label %missed
try:
  %place = getelementptr ptr, ptr @pool, i64 %k
  %cell = load ptr, ptr %place
  %capacity = load i64, ptr %cell->capacity
  %waste = sub i64 %capacity, %bytes
  %fits = icmp ule i64 %waste, %tolerance
  br i1 %fits, label %found, label %test
found:
  call ptr @remove(i64 %k)
  store atomic i32 0, ptr @lock release, align 4
  ret ptr %cell
missed:
  call void @trim(i64 $POOL_SLACK)
  store atomic i32 0, ptr @lock release, align 4
  ret ptr null
}

define internal ptr @obtain(i64 %bytes, i1 %zeroed) alwaysinline {
entry:
  br i1 %zeroed, label %clean, label %dirty
clean:
  %zeros = call ptr @calloc(i64 %bytes, i64 1)
  br label %test
dirty:
  %any = call ptr @malloc(i64 %bytes)
  br label %test
test:
  %cell = phi ptr [%zeros, %clean], [%any, %dirty]
  %failed = icmp eq ptr %cell, null
  br i1 %failed, label %done, label %mark
mark:
  store i64 %bytes, ptr %cell->capacity
  br label %done
done:
  ret ptr %cell
}

define internal ptr @obtain_large(i64 %bytes, i1 %zeroed) noinline {
entry:
  %old = call ptr @reuse(i64 %bytes)
  %missed = icmp eq ptr %old, null
  br i1 %missed, label %new, label %reused
reused:
  br i1 %zeroed, label %clear, label %count
clear:
  %rest = sub i64 %bytes, $CELL_BYTES
  call void @llvm.memset.p0.i64(ptr %old->sizes, i8 0, i64 %rest, i1 false)
  br label %count
new:
  %fresh = call ptr @obtain(i64 %bytes, i1 %zeroed)
  %failed = icmp eq ptr %fresh, null
  br i1 %failed, label %none, label %obtained
none:
  ret ptr null
obtained:
  %huge = icmp uge i64 %bytes, $HUGE
  br i1 %huge, label %advise, label %count
advise:
  %address = ptrtoint ptr %fresh to i64
  %offset = and i64 %address, 4095
  %skip = sub i64 4096, %offset
  %page = getelementptr i8, ptr %fresh, i64 %skip
  %length = sub i64 %bytes, %skip
  call i32 @sot.madvise(ptr %page, i64 %length, i32 $MADV_HUGEPAGE)
  br label %count
count:
  %cell = phi ptr [%old, %reused], [%old, %clear], [%fresh, %obtained], [%fresh, %advise]
  %capacity = load i64, ptr %cell->capacity
  %before = atomicrmw add ptr @sot.used, i64 %capacity monotonic
  %used = add i64 %before, %capacity
  atomicrmw max ptr @sot.peak, i64 %used monotonic
  ret ptr %cell
}

; Tells `tracemalloc`, if that is running. Only this takes the GIL, which a thread of the pool could wait for forever.
define internal void @track(ptr %data, i64 %size) noinline {
  %status = call i32 @PyTraceMalloc_Untrack(i32 $TRACE_DOMAIN, ptr %data)
  %stopped = icmp eq i32 %status, -2
  br i1 %stopped, label %done, label %look
look:
  %thread = call ptr @PyGILState_GetThisThreadState()
  %foreign = icmp eq ptr %thread, null
  br i1 %foreign, label %done, label %tell
tell:
  call i32 @PyTraceMalloc_Track(i32 $TRACE_DOMAIN, ptr %data, i64 %size)
  br label %done
done:
  ret void
}

define internal void @discard(ptr %cell) noinline {
  %capacity = load i64, ptr %cell->capacity
  %tracked = icmp ugt i64 %capacity, $TRACKED
  br i1 %tracked, label %untrack, label %sort
untrack:
  %data = load ptr, ptr %cell->start
  call i32 @PyTraceMalloc_Untrack(i32 $TRACE_DOMAIN, ptr %data)
  br label %sort
sort:
  %small = icmp ult i64 %capacity, $LARGE
  br i1 %small, label %free, label %large
large:
  atomicrmw sub ptr @sot.used, i64 %capacity monotonic
  %fits = icmp ule i64 %capacity, $POOL_BYTES
  br i1 %fits, label %lock, label %free
lock:
  %taken = atomicrmw xchg ptr @lock, i32 1 acquire
  %busy = icmp ne i32 %taken, 0
  br i1 %busy, label %free, label %keep
keep:
  %limit = sub i64 $POOL_BYTES, %capacity
  call void @trim(i64 %limit)
  %count = load i64, ptr @count
  %place = getelementptr ptr, ptr @pool, i64 %count
  store ptr %cell, ptr %place
  %more = add i64 %count, 1
  store i64 %more, ptr @count
  %before = load i64, ptr @sot.pooled
  %after = add i64 %before, %capacity
  store i64 %after, ptr @sot.pooled
  store atomic i32 0, ptr @lock release, align 4
  ret void
free:
  call void @free(ptr %cell)
  ret void
}

; A cell with one reference, room to describe `rank` axes, and `size` bytes that start on a cache line. Or null.
define internal ptr @allocate(i64 %rank, i64 %size, i1 %zeroed) noinline {
entry:
  %absurd = icmp ugt i64 %size, $ABSURD
  br i1 %absurd, label %none, label %possible
possible:
  %axes = shl i64 %rank, 4
  %head = add i64 %axes, $CELL_AND_PADDING
  %bytes = add i64 %head, %size
  %is_small = icmp ult i64 %bytes, $LARGE
  br i1 %is_small, label %small, label %large
small:
  %a = call ptr @obtain(i64 %bytes, i1 %zeroed)
  br label %test
large:
  %b = call ptr @obtain_large(i64 %bytes, i1 %zeroed)
  br label %test
test:
  %cell = phi ptr [%a, %small], [%b, %large]
  %failed = icmp eq ptr %cell, null
  br i1 %failed, label %none, label %fill
none:
  ret ptr null
fill:
  %address = ptrtoint ptr %cell to i64
  %latest = add i64 %address, %head
  %aligned = and i64 %latest, -64
  %data = inttoptr i64 %aligned to ptr
  store ptr %cell, ptr %data->back
  store i64 1, ptr %cell->references
  store ptr null, ptr %cell->object
  store ptr null, ptr %cell->parent
  store ptr %data, ptr %cell->start
  store i64 %rank, ptr %cell->rank
  %tracked = icmp ugt i64 %bytes, $TRACKED
  br i1 %tracked, label %track, label %done
track:
  call void @track(ptr %data, i64 %size)
  br label %done
done:
  ret ptr %cell
}

; Puts the owner in the slot as well, if it is an array with memory of its own that nothing else can reach.
define i1 @sot.recycle(ptr %slot, ptr %cell) {
  %counted = call i1 @is_cell(ptr %cell)
  br i1 %counted, label %count, label %no
count:
  %references = load i64, ptr %cell->references
  %parent = load ptr, ptr %cell->parent
  %alone = icmp eq i64 %references, 1
  %whole = icmp eq ptr %parent, null
  %fits = and i1 %alone, %whole
  br i1 %fits, label %look, label %no
look:
  %object = load ptr, ptr %cell->object
  %unseen = icmp eq ptr %object, null
  br i1 %unseen, label %yes, label %ask
ask:
  %names = load i32, ptr %object->local_references
  %word = load i64, ptr %object->shared_references
  %others = and i64 %word, $SHARED_MASK
  %flags = load i32, ptr %object->flags
  %base = load ptr, ptr %object->base
  %watchers = load ptr, ptr %object->weak_references
  %rights = and i32 %flags, $RECYCLABLE
  %single = icmp eq i32 %names, 1
  %unshared = icmp eq i64 %others, 0
  %ours = and i1 %single, %unshared
  %allowed = icmp eq i32 %rights, $RECYCLABLE
  %baseless = icmp eq ptr %base, null
  %unwatched = icmp eq ptr %watchers, null
  %private = and i1 %ours, %unwatched
  %plain = and i1 %allowed, %baseless
  %free = and i1 %private, %plain
  br i1 %free, label %yes, label %no
yes:
  store i64 2, ptr %cell->references
  store ptr %cell, ptr %slot
  ret i1 true
no:
  ret i1 false
}

; Puts a new array in the slot, and returns its data or null. `kind` has the item size, the rank, and the axes from
; the innermost.
define ptr @sot.new(ptr %slot, ptr %dtype, ptr %kind, ptr %sizes, i1 %zeroed) {
entry:
  %strides = alloca [64 x i64]
  %narrow_item = load i32, ptr %kind
  %item = zext i32 %narrow_item to i64
  %rank_at = getelementptr i32, ptr %kind, i64 1
  %narrow_rank = load i32, ptr %rank_at
  %rank = zext i32 %narrow_rank to i64
  %order = getelementptr i32, ptr %kind, i64 2
  br label %test
test:
  %k = phi i64 [0, %entry], [%next, %measure]
  %step = phi i64 [%item, %entry], [%wider, %measure]
  %more = icmp ult i64 %k, %rank
  br i1 %more, label %measure, label %allocate
measure:
  %axis_at = getelementptr i32, ptr %order, i64 %k
  %axis = load i32, ptr %axis_at
  %stride_at = getelementptr i64, ptr %strides, i32 %axis
  store i64 %step, ptr %stride_at
  %size_at = getelementptr i64, ptr %sizes, i32 %axis
  %size = load i64, ptr %size_at
  %product = call {i64, i1} @llvm.umul.with.overflow.i64(i64 %step, i64 %size)
  %wider = extractvalue {i64, i1} %product, 0
  %overflows = extractvalue {i64, i1} %product, 1
  %next = add i64 %k, 1
  br i1 %overflows, label %none, label %test
none:
  ret ptr null
allocate:
  %cell = call ptr @allocate(i64 %rank, i64 %step, i1 %zeroed)
  %failed = icmp eq ptr %cell, null
  br i1 %failed, label %none, label %describe
describe:
  call void @describe(ptr %cell, ptr %dtype, i64 %rank, ptr %sizes, ptr %strides)
  store ptr %cell, ptr %slot
  %data = load ptr, ptr %cell->start
  ret ptr %data
}

define internal void @describe(ptr %cell, ptr %dtype, i64 %rank, ptr %sizes, ptr %strides) alwaysinline {
entry:
  store ptr %dtype, ptr %cell->dtype
  %own_strides = getelementptr i64, ptr %cell->sizes, i64 %rank
  br label %test
test:
  %k = phi i64 [0, %entry], [%next, %copy]
  %more = icmp ult i64 %k, %rank
  br i1 %more, label %copy, label %done
copy:
  %size_from = getelementptr i64, ptr %sizes, i64 %k
  %size_to = getelementptr i64, ptr %cell->sizes, i64 %k
  %size = load i64, ptr %size_from
  store i64 %size, ptr %size_to
  %stride_from = getelementptr i64, ptr %strides, i64 %k
  %stride_to = getelementptr i64, ptr %own_strides, i64 %k
  %stride = load i64, ptr %stride_from
  store i64 %stride, ptr %stride_to
  %next = add i64 %k, 1
  br label %test
done:
  ret void
}

define internal i1 @is_cell(ptr %owner) alwaysinline {
  %bits = ptrtoint ptr %owner to i64
  %tag = and i64 %bits, 1
  %untagged = icmp eq i64 %tag, 0
  %present = icmp ne i64 %bits, 0
  %both = and i1 %untagged, %present
  ret i1 %both
}

; A cell with no elements of its own, or null.
define internal ptr @bare_cell(ptr %slot, i64 %rank, ptr %object, ptr %parent) {
  %axes = shl i64 %rank, 4
  %bytes = add i64 %axes, $CELL_BYTES
  %cell = call ptr @malloc(i64 %bytes)
  %failed = icmp eq ptr %cell, null
  br i1 %failed, label %done, label %fill
fill:
  store i64 1, ptr %cell->references
  store ptr %object, ptr %cell->object
  store ptr %parent, ptr %cell->parent
  store i64 0, ptr %cell->capacity
  store i64 %rank, ptr %cell->rank
  store ptr %cell, ptr %slot
  br label %done
done:
  ret ptr %cell
}

; Gives a view an identity. `words` are its base's owner, its data, its sizes and its strides. It may keep those of
; its base's flags that are in `mask`. A view of a view refers to what that refers to, so chains never grow.
define i1 @sot.view(ptr %slot, ptr %dtype, i64 %rank, i32 %mask, ptr %words) {
entry:
  %base = load ptr, ptr %words
  %counted = call i1 @is_cell(ptr %base)
  br i1 %counted, label %look, label %make
look:
  %above = load ptr, ptr %base->parent
  %is_view = icmp ne ptr %above, null
  br i1 %is_view, label %skip, label %make
skip:
  %inherited = load i32, ptr %base->mask
  %narrower = and i32 %mask, %inherited
  br label %make
make:
  %parent = phi ptr [%base, %entry], [%base, %look], [%above, %skip]
  %allowed = phi i32 [%mask, %entry], [%mask, %look], [%narrower, %skip]
  %cell = call ptr @bare_cell(ptr %slot, i64 %rank, ptr null, ptr %parent)
  %made = icmp ne ptr %cell, null
  br i1 %made, label %fill, label %done
fill:
  call void @sot.retain(ptr %parent)
  store i32 %allowed, ptr %cell->mask
  %data_at = getelementptr i64, ptr %words, i64 1
  %data = load ptr, ptr %data_at
  store ptr %data, ptr %cell->start
  %sizes = getelementptr i64, ptr %words, i64 2
  %strides = getelementptr i64, ptr %sizes, i64 %rank
  call void @describe(ptr %cell, ptr %dtype, i64 %rank, ptr %sizes, ptr %strides)
  br label %done
done:
  ret i1 %made
}

; Puts a new reference to a Python object in the slot.
define i1 @sot.adopt(ptr %slot, ptr %object) {
  %cell = call ptr @bare_cell(ptr %slot, i64 0, ptr %object, ptr null)
  %made = icmp ne ptr %cell, null
  br i1 %made, label %keep, label %done
keep:
  call void @Py_IncRef(ptr %object)
  br label %done
done:
  ret i1 %made
}

define void @sot.retain(ptr %owner) {
  %counted = call i1 @is_cell(ptr %owner)
  br i1 %counted, label %count, label %done
count:
  %before = load i64, ptr %owner->references
  %after = add i64 %before, 1
  store i64 %after, ptr %owner->references
  br label %done
done:
  ret void
}

; Empties the slot. Once a new array has a Python object, it is the object that frees the block.
define void @sot.drop(ptr %frame, ptr %slot) noinline {
entry:
  %first = load ptr, ptr %slot
  store ptr null, ptr %slot
  br label %test
test:
  %cell = phi ptr [%first, %entry], [%parent, %discard]
  %counted = call i1 @is_cell(ptr %cell)
  br i1 %counted, label %count, label %done
count:
  %before = load i64, ptr %cell->references
  %after = sub i64 %before, 1
  store i64 %after, ptr %cell->references
  %last = icmp eq i64 %after, 0
  br i1 %last, label %end, label %done
end:
  %parent = load ptr, ptr %cell->parent
  %object = load ptr, ptr %cell->object
  %boxed = icmp ne ptr %object, null
  br i1 %boxed, label %unbox, label %discard
unbox:
  %capacity = load i64, ptr %cell->capacity
  call void @sot.hold_gil(ptr %frame)
  call void @Py_DecRef(ptr %object)
  %bare = icmp eq i64 %capacity, 0
  br i1 %bare, label %discard, label %done
discard:
  call void @discard(ptr %cell)
  br label %test
done:
  ret void
}

; NumPy's `PyDataMem_Handler`, through which a result frees or resizes its memory.
@sot.handler = global {[127 x i8], i8, ptr, ptr, ptr, ptr, ptr} {
  [127 x i8] c"$HANDLER_NAME", i8 1,
  ptr null, ptr @handler_malloc, ptr @handler_calloc, ptr @handler_realloc, ptr @handler_free
}

define internal ptr @raw(i64 %size, i1 %zeroed) noinline {
  %cell = call ptr @allocate(i64 0, i64 %size, i1 %zeroed)
  %failed = icmp eq ptr %cell, null
  br i1 %failed, label %none, label %done
none:
  ret ptr null
done:
  %data = load ptr, ptr %cell->start
  ret ptr %data
}

; The array has no more use for its block. A running graph that still holds it is left with a bare cell, to free.
define internal void @give_up(ptr %cell) noinline {
  %references = load i64, ptr %cell->references
  %object = load ptr, ptr %cell->object
  %counted = icmp ne i64 %references, 0
  %boxed = icmp ne ptr %object, null
  %held = and i1 %counted, %boxed
  br i1 %held, label %strip, label %discard
strip:
  %data = load ptr, ptr %cell->start
  call i32 @PyTraceMalloc_Untrack(i32 $TRACE_DOMAIN, ptr %data)
  %capacity = load i64, ptr %cell->capacity
  %small = icmp ult i64 %capacity, $LARGE
  %used = select i1 %small, i64 0, i64 %capacity
  atomicrmw sub ptr @sot.used, i64 %used monotonic
  store i64 0, ptr %cell->capacity
  ret void
discard:
  call void @discard(ptr %cell)
  ret void
}

define internal ptr @handler_malloc(ptr %context, i64 %size) {
  %data = call ptr @raw(i64 %size, i1 false)
  ret ptr %data
}

define internal ptr @handler_calloc(ptr %context, i64 %count, i64 %item) {
  %size = mul i64 %count, %item
  %data = call ptr @raw(i64 %size, i1 true)
  ret ptr %data
}

define internal ptr @handler_realloc(ptr %context, ptr %old, i64 %size) {
  %data = call ptr @raw(i64 %size, i1 false)
  %made = icmp ne ptr %data, null
  %had = icmp ne ptr %old, null
  %moves = and i1 %made, %had
  br i1 %moves, label %move, label %done
move:
  %cell = load ptr, ptr %old->back
  %capacity = load i64, ptr %cell->capacity
  %start = ptrtoint ptr %cell to i64
  %first = ptrtoint ptr %old to i64
  %end = add i64 %start, %capacity
  %held = sub i64 %end, %first
  %kept = call i64 @llvm.umin.i64(i64 %held, i64 %size)
  call void @llvm.memmove.p0.p0.i64(ptr %data, ptr %old, i64 %kept, i1 false)
  call void @give_up(ptr %cell)
  br label %done
done:
  ret ptr %data
}

define internal void @handler_free(ptr %context, ptr %data, i64 %size) {
  %had = icmp ne ptr %data, null
  br i1 %had, label %free, label %done
free:
  %cell = load ptr, ptr %data->back
  call void @give_up(ptr %cell)
  br label %done
done:
  ret void
}
