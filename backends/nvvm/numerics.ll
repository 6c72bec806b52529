; Arithmetic that the host lacks: 16-bit floats, carried as i16, and what a C compiler's runtime would supply.

; As on the GPU, and as LLVM allows, a NaN loses its sign.
define double @host.from.half(i16 %x) {
  %bits = sext i16 %x to i32
  %aligned = shl i32 %bits, 13
  %fields = and i32 %aligned, u0x8FFFFFFF
  %unbiased = bitcast i32 %fields to float
  %finite = fmul float %unbiased, 0x46F0000000000000 ; 2^112, from the difference of the biases
  %special.bits = or i32 %fields, u0x7F800000
  %special = bitcast i32 %special.bits to float
  %exponent = and i16 %x, u0x7C00
  %is.special = icmp eq i16 %exponent, u0x7C00
  %single = select i1 %is.special, float %special, float %finite
  %number = fpext float %single to double
  %is.nan = fcmp uno float %single, %single
  %result = select i1 %is.nan, double 0x7FF8000000000000, double %number
  ret double %result
}

define double @host.from.bfloat(i16 %x) {
  %bits = zext i16 %x to i32
  %aligned = shl i32 %bits, 16
  %single = bitcast i32 %aligned to float
  %result = fpext float %single to double
  ret double %result
}

define i16 @host.to.half(double %x) {
  %result = call i16 @narrow(double %x, i64 10, i64 15)
  ret i16 %result
}

define i16 @host.to.bfloat(double %x) {
  %result = call i16 @narrow(double %x, i64 7, i64 127)
  ret i16 %result
}

; The bits of the nearest 16-bit float with %fraction fraction bits and this %bias, ties to even.
define internal i16 @narrow(double %x, i64 %fraction, i64 %bias) {
  %bits = bitcast double %x to i64
  %magnitude = and i64 %bits, u0x7FFFFFFFFFFFFFFF
  %dropped = sub i64 52, %fraction
  %infinity.all = shl i64 -1, %fraction
  %infinity = and i64 %infinity.all, u0x7FFF

  ; Adding a power of two whose ULP is the result's does the rounding, and leaves the significand in the low bits.
  %own = lshr i64 %magnitude, 52
  %lowest = sub i64 1024, %bias
  %highest = add i64 1024, %bias
  %raised = call i64 @llvm.umax.i64(i64 %own, i64 %lowest)
  %exponent = call i64 @llvm.umin.i64(i64 %raised, i64 %highest)
  %anchor.exponent = add i64 %exponent, %dropped
  %anchor.bits = shl i64 %anchor.exponent, 52
  %anchor = bitcast i64 %anchor.bits to double
  %absolute = bitcast i64 %magnitude to double
  %sum = fadd double %absolute, %anchor
  %sum.bits = bitcast double %sum to i64
  %significand = sub i64 %sum.bits, %anchor.bits
  %binades = sub i64 %exponent, %lowest
  %base = shl i64 %binades, %fraction
  %unbounded = add i64 %base, %significand
  %number = call i64 @llvm.umin.i64(i64 %unbounded, i64 %infinity)

  %is.nan = fcmp uno double %x, %x
  %unsigned = select i1 %is.nan, i64 u0x7FFF, i64 %number
  %sign.high = xor i64 %bits, %magnitude
  %sign = lshr i64 %sign.high, 48
  %signed = or i64 %unsigned, %sign
  %result = trunc i64 %signed to i16
  ret i16 %result
}

; a*b + c for an exact product, rounded to odd, so that a later rounding to 16 bits is the only one that counts.
define double @host.fma_to_odd(double %a, double %b, double %c) {
  %product = fmul double %a, %b
  %sum = fadd double %product, %c
  %c.kept = fsub double %sum, %product
  %product.kept = fsub double %sum, %c.kept
  %c.lost = fsub double %c, %c.kept
  %product.lost = fsub double %product, %product.kept
  %error = fadd double %product.lost, %c.lost
  %inexact = fcmp one double %error, 0.0
  %bits = bitcast double %sum to i64
  %error.bits = bitcast double %error to i64
  %signs = xor i64 %bits, %error.bits
  %overshot = lshr i64 %signs, 63
  %toward.zero = sub i64 %bits, %overshot
  %odd.bits = or i64 %toward.zero, 1
  %odd = bitcast i64 %odd.bits to double
  %result = select i1 %inexact, double %odd, double %sum
  ret double %result
}

; Likewise for an integer: beyond 53 bits, the lowest 11 only matter in that one of them is set.
define double @host.uitofp_to_odd(i64 %x) {
  %low = and i64 %x, 2047
  %carried = add i64 %low, 2047
  %marked = or i64 %x, %carried
  %sticky = and i64 %marked, -2048
  %fits = icmp ult i64 %x, u0x20000000000000
  %exact = select i1 %fits, i64 %x, i64 %sticky
  %result = uitofp i64 %exact to double
  ret double %result
}

define double @host.sitofp_to_odd(i64 %x) {
  %magnitude = call i64 @llvm.abs.i64(i64 %x, i1 false)
  %positive = call double @host.uitofp_to_odd(i64 %magnitude)
  %negative = fneg double %positive
  %is.negative = icmp slt i64 %x, 0
  %result = select i1 %is.negative, double %negative, double %positive
  ret double %result
}

define double @__powidf2(double %x, i32 %n) {
  %power = sitofp i32 %n to double
  %result = call double @llvm.pow.f64(double %x, double %power)
  ret double %result
}

define float @__powisf2(float %x, i32 %n) {
  %wide = fpext float %x to double
  %power = call double @__powidf2(double %wide, i32 %n)
  %result = fptrunc double %power to float
  ret float %result
}

; What PTX's .ftz does to an operand or a result.
define float @host.flush.float(float %x) {
  %zero = call float @llvm.copysign.f32(float 0.0, float %x)
  %magnitude = call float @llvm.fabs.f32(float %x)
  %subnormal = fcmp olt float %magnitude, 0x3810000000000000
  %result = select i1 %subnormal, float %zero, float %x
  ret float %result
}

; The approximate f64 instructions, the only ones with .ftz, also ignore and clear the low word.
define double @host.flush.double(double %x) {
  %bits = bitcast double %x to i64
  %exponent = and i64 %bits, u0x7FF0000000000000
  %subnormal = icmp eq i64 %exponent, 0
  %mask = select i1 %subnormal, i64 u0x8000000000000000, i64 u0xFFFFFFFF00000000
  %kept = and i64 %bits, %mask
  %result = bitcast i64 %kept to double
  ret double %result
}
