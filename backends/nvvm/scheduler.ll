; Runs a launch on one thread, a workgroup at a time.
;
; Work-items that never wait for each other run in a loop. The others each get a fiber, which runs until it
; ends, reaches a barrier or needs the rest of its warp. A set of lanes is an i32 with one bit for each.

@grid = internal global [3 x i32] zeroinitializer
@block = internal global [3 x i32] zeroinitializer
@warp_size = internal global i32 0
@entry = internal global ptr null
@group = internal global i32 0
@item = internal global i32 0

; Room for glibc's jmp_buf and ucontext_t on x86-64 and AArch64.
@scheduler = internal global [512 x i8] zeroinitializer, align 16
@context = internal global [8192 x i8] zeroinitializer, align 16
@stacks = internal global ptr null
@stack_size = internal global i64 0
; Where each work-item's fiber goes on; null before it starts.
@suspended = internal global [1024 x ptr] zeroinitializer
@live_by_warp = internal global [1024 x i32] zeroinitializer

; The state of the warp that is running.
@live = internal global i32 0
@waiting = internal global i32 0
@masks = internal global <32 x i32> zeroinitializer, align 16
@offered = internal global <32 x i64> zeroinitializer, align 16
@exchanged = internal global <32 x i64> zeroinitializer, align 16
@participants = internal global i32 0

declare i32 @_setjmp(ptr) returns_twice
declare void @_longjmp(ptr, i32)
declare i32 @getcontext(ptr)
declare void @makecontext(ptr, ptr, i32, ...)
declare i32 @setcontext(ptr)

; %shape holds the grid, the block and the warp size. Without %stacks no work-item may wait.
define void @host.launch(ptr %entry, ptr %shape, ptr %stacks, i64 %stack_size) {
start:
  call void @llvm.memcpy.p0.p0.i64(ptr @grid, ptr %shape, i64 12, i1 false)
  %block = getelementptr i32, ptr %shape, i32 3
  call void @llvm.memcpy.p0.p0.i64(ptr @block, ptr %block, i64 12, i1 false)
  %warp_size = getelementptr i32, ptr %shape, i32 6
  call void @llvm.memcpy.p0.p0.i64(ptr @warp_size, ptr %warp_size, i64 4, i1 false)
  store ptr %entry, ptr @entry
  store ptr %stacks, ptr @stacks
  store i64 %stack_size, ptr @stack_size
  call i32 @getcontext(ptr @context)
  %independent = icmp eq ptr %stacks, null
  %run_group = select i1 %independent, ptr @run_in_loop, ptr @run_on_fibers
  %groups = call i32 @volume(ptr @grid)
  call void @repeat(ptr %run_group, ptr @group, i32 %groups)
  ret void
}

define internal void @repeat(ptr %body, ptr %counter, i32 %count) {
start:
  br label %loop
loop:
  %i = phi i32 [ 0, %start ], [ %next, %loop ]
  store i32 %i, ptr %counter
  call void %body()
  %next = add i32 %i, 1
  %more = icmp ult i32 %next, %count
  br i1 %more, label %loop, label %done
done:
  ret void
}

define internal void @run_in_loop() {
  %entry = load ptr, ptr @entry
  %items = call i32 @volume(ptr @block)
  call void @repeat(ptr %entry, ptr @item, i32 %items)
  ret void
}

; Each round takes every warp to the next barrier. As on the GPU, a work-item that has ended is not awaited.
define internal void @run_on_fibers() {
start:
  %items = call i32 @volume(ptr @block)
  call void @repeat(ptr @enlist, ptr @item, i32 %items)
  %warps = call i32 @host.warp_count()
  br label %round
round:
  br label %warp
warp:
  %w = phi i32 [ 0, %round ], [ %next, %warp ]
  %any = phi i32 [ 0, %round ], [ %any.next, %warp ]
  %slot = getelementptr i32, ptr @live_by_warp, i32 %w
  %before = load i32, ptr %slot
  %after = call i32 @run_warp(i32 %w, i32 %before)
  store i32 %after, ptr %slot
  %any.next = or i32 %any, %after
  %next = add i32 %w, 1
  %more = icmp ult i32 %next, %warps
  br i1 %more, label %warp, label %barrier
barrier:
  %unfinished = icmp ne i32 %any.next, 0
  br i1 %unfinished, label %round, label %done
done:
  ret void
}

define internal void @enlist() {
  %suspended = call ptr @own_slot()
  store ptr null, ptr %suspended
  %warp = call i32 @host.warp()
  %live = getelementptr i32, ptr @live_by_warp, i32 %warp
  call void @toggle_own_lane(ptr %live)
  ret void
}

; Runs %lanes until each has ended or stands at a barrier, and returns the latter.
define internal i32 @run_warp(i32 %warp, i32 %lanes) {
start:
  store i32 %lanes, ptr @live
  %size = load i32, ptr @warp_size
  %first = mul i32 %warp, %size
  br label %pick
pick:
  %runnable = phi i32 [ %lanes, %start ], [ %rest, %run ], [ %released, %release ]
  %some = icmp ne i32 %runnable, 0
  br i1 %some, label %run, label %stalled
run:
  %lane = call i32 @llvm.cttz.i32(i32 %runnable, i1 true)
  %item = add i32 %first, %lane
  store i32 %item, ptr @item
  call void @resume()
  %bit = shl i32 1, %lane
  %rest = xor i32 %runnable, %bit
  br label %pick
stalled:
  %waiting = load i32, ptr @waiting
  %exchanging = icmp ne i32 %waiting, 0
  br i1 %exchanging, label %release, label %done
release:
  %released = call i32 @next_participants(i32 %waiting)
  store i32 %released, ptr @participants
  call void @llvm.memcpy.p0.p0.i64(ptr @exchanged, ptr @offered, i64 256, i1 false)
  %left = xor i32 %waiting, %released
  store i32 %left, ptr @waiting
  br label %pick
done:
  %live = load i32, ptr @live
  ret i32 %live
}

; The first set of lanes that wait with one mask and lack no live lane of it. If every set lacks one, PTX
; leaves the outcome undefined, and the last set goes on without it.
define internal i32 @next_participants(i32 %waiting) {
start:
  %live = load i32, ptr @live
  br label %try
try:
  %untried = phi i32 [ %waiting, %start ], [ %rest, %try ]
  %lane = call i32 @llvm.cttz.i32(i32 %untried, i1 true)
  %slot = getelementptr i32, ptr @masks, i32 %lane
  %mask = load i32, ptr %slot
  %masks = load <32 x i32>, ptr @masks, align 16
  %single = insertelement <32 x i32> poison, i32 %mask, i32 0
  %splat = shufflevector <32 x i32> %single, <32 x i32> poison, <32 x i32> zeroinitializer
  %equal = icmp eq <32 x i32> %masks, %splat
  %alike = bitcast <32 x i1> %equal to i32
  %set = and i32 %alike, %untried
  %wanted = and i32 %mask, %live
  %present = and i32 %wanted, %set
  %complete = icmp eq i32 %present, %wanted
  %rest = xor i32 %untried, %set
  %last = icmp eq i32 %rest, 0
  %stop = or i1 %complete, %last
  br i1 %stop, label %done, label %try
done:
  ret i32 %set
}

; makecontext only gives a fiber its stack. Switches use _longjmp, which unlike swapcontext needs no system call.
define internal void @resume() {
start:
  %jumped = call i32 @_setjmp(ptr @scheduler) returns_twice
  %back = icmp ne i32 %jumped, 0
  br i1 %back, label %done, label %switch
switch:
  %slot = call ptr @own_slot()
  %saved = load ptr, ptr %slot
  %fresh = icmp eq ptr %saved, null
  br i1 %fresh, label %spawn, label %continue
continue:
  call void @_longjmp(ptr %saved, i32 1)
  unreachable
spawn:
  %stacks = load ptr, ptr @stacks
  %size = load i64, ptr @stack_size
  %item = load i32, ptr @item
  %wide = zext i32 %item to i64
  %offset = mul i64 %wide, %size
  %stack = getelementptr i8, ptr %stacks, i64 %offset
  store ptr %stack, ptr getelementptr (i8, ptr @context, i32 16) ; uc_stack.ss_sp
  store i64 %size, ptr getelementptr (i8, ptr @context, i32 32) ; uc_stack.ss_size
  call void (ptr, ptr, i32, ...) @makecontext(ptr @context, ptr @fiber, i32 0)
  call i32 @setcontext(ptr @context)
  unreachable
done:
  ret void
}

define internal void @fiber() {
  %entry = load ptr, ptr @entry
  call void %entry()
  call void @toggle_own_lane(ptr @live)
  call void @_longjmp(ptr @scheduler, i32 1)
  unreachable
}

; Suspends the work-item. Unless it is among @waiting, it goes on in the next round.
define void @host.wait.barrier() {
start:
  %saved = alloca [512 x i8], align 16
  %slot = call ptr @own_slot()
  store ptr %saved, ptr %slot
  %jumped = call i32 @_setjmp(ptr %saved) returns_twice
  %resumed = icmp ne i32 %jumped, 0
  br i1 %resumed, label %done, label %leave
leave:
  call void @_longjmp(ptr @scheduler, i32 1)
  unreachable
done:
  ret void
}

; Offers %value and waits for the lanes of %mask. Returns those of them that came.
define i32 @host.wait.exchange(i32 %mask, i64 %value) {
  %lane = call i32 @host.lane()
  %mask.slot = getelementptr i32, ptr @masks, i32 %lane
  store i32 %mask, ptr %mask.slot
  %value.slot = getelementptr i64, ptr @offered, i32 %lane
  store i64 %value, ptr %value.slot
  call void @toggle_own_lane(ptr @waiting)
  call void @host.wait.barrier()
  %participants = load i32, ptr @participants
  %came = and i32 %participants, %mask
  ret i32 %came
}

; What an absent lane gives is undefined. A conspicuous value keeps a wrong mask from passing by luck.
define i64 @host.wait.shuffle(i32 %mask, i64 %value, i32 %source) {
  %came = call i32 @host.wait.exchange(i32 %mask, i64 %value)
  %lane = and i32 %source, 31
  %shifted = lshr i32 %came, %lane
  %present = trunc i32 %shifted to i1
  %slot = getelementptr i64, ptr @exchanged, i32 %lane
  %theirs = load i64, ptr %slot
  %result = select i1 %present, i64 %theirs, i64 u0x5BAD5BAD5BAD5BAD
  ret i64 %result
}

; Every lane's %value, with %neutral for the absent ones.
define <32 x i32> @host.wait.gather(i32 %mask, i32 %value, i32 %neutral) {
  %wide = zext i32 %value to i64
  %came = call i32 @host.wait.exchange(i32 %mask, i64 %wide)
  %present = bitcast i32 %came to <32 x i1>
  %exchanged = load <32 x i64>, ptr @exchanged, align 16
  %values = trunc <32 x i64> %exchanged to <32 x i32>
  %single = insertelement <32 x i32> poison, i32 %neutral, i32 0
  %splat = shufflevector <32 x i32> %single, <32 x i32> poison, <32 x i32> zeroinitializer
  %result = select <32 x i1> %present, <32 x i32> %values, <32 x i32> %splat
  ret <32 x i32> %result
}

define internal ptr @own_slot() {
  %item = load i32, ptr @item
  %slot = getelementptr ptr, ptr @suspended, i32 %item
  ret ptr %slot
}

define internal void @toggle_own_lane(ptr %set) {
  %lane = call i32 @host.lane()
  %bit = shl i32 1, %lane
  %before = load i32, ptr %set
  %after = xor i32 %before, %bit
  store i32 %after, ptr %set
  ret void
}

; Ids and sizes

define internal i32 @extent(ptr %extents, i32 %axis) {
  %slot = getelementptr i32, ptr %extents, i32 %axis
  %extent = load i32, ptr %slot
  ret i32 %extent
}

define internal i32 @volume(ptr %extents) {
  %all = load <3 x i32>, ptr %extents, align 4
  %volume = call i32 @llvm.vector.reduce.mul.v3i32(<3 x i32> %all)
  ret i32 %volume
}

; x varies fastest.
define internal i32 @coordinate(ptr %counter, ptr %extents, i32 %axis) {
start:
  %linear = load i32, ptr %counter
  br label %divide
divide:
  %a = phi i32 [ 0, %start ], [ %next, %divide ]
  %rest = phi i32 [ %linear, %start ], [ %quotient, %divide ]
  %extent = call i32 @extent(ptr %extents, i32 %a)
  %quotient = udiv i32 %rest, %extent
  %next = add i32 %a, 1
  %reached = icmp eq i32 %a, %axis
  br i1 %reached, label %done, label %divide
done:
  %coordinate = urem i32 %rest, %extent
  ret i32 %coordinate
}

define i32 @host.local_id(i32 %axis) {
  %id = call i32 @coordinate(ptr @item, ptr @block, i32 %axis)
  ret i32 %id
}

define i32 @host.group_id(i32 %axis) {
  %id = call i32 @coordinate(ptr @group, ptr @grid, i32 %axis)
  ret i32 %id
}

define i32 @host.local_size(i32 %axis) {
  %size = call i32 @extent(ptr @block, i32 %axis)
  ret i32 %size
}

define i32 @host.group_count(i32 %axis) {
  %count = call i32 @extent(ptr @grid, i32 %axis)
  ret i32 %count
}

define i32 @host.global_id(i32 %axis) {
  %group = call i32 @host.group_id(i32 %axis)
  %size = call i32 @host.local_size(i32 %axis)
  %local = call i32 @host.local_id(i32 %axis)
  %first = mul i32 %group, %size
  %id = add i32 %first, %local
  ret i32 %id
}

define i32 @host.warp_size() {
  %size = load i32, ptr @warp_size
  ret i32 %size
}

define i32 @host.lane() {
  %item = load i32, ptr @item
  %size = load i32, ptr @warp_size
  %lane = urem i32 %item, %size
  ret i32 %lane
}

define i32 @host.warp() {
  %item = load i32, ptr @item
  %size = load i32, ptr @warp_size
  %warp = udiv i32 %item, %size
  ret i32 %warp
}

define i32 @host.warp_count() {
  %items = call i32 @volume(ptr @block)
  %size = load i32, ptr @warp_size
  %last.item = sub i32 %items, 1
  %last = udiv i32 %last.item, %size
  %count = add i32 %last, 1
  ret i32 %count
}
