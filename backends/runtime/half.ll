; The float16 conversions that LLVM calls where the CPU has no instruction for them.

define float @__extendhfsf2(half %value) {
  %word = bitcast half %value to i16
  %bits = zext i16 %word to i32
  %sign.bit = and i32 %bits, 32768
  %sign = shl i32 %sign.bit, 16
  %size = and i32 %bits, 32767
  %shifted = shl i32 %size, 13
  ; Multiplying by 2^112 corrects the bias, and normalizes a subnormal.
  %biased = bitcast i32 %shifted to float
  %scaled = fmul float %biased, 0x46F0000000000000
  %finite = bitcast float %scaled to i32
  %special = or i32 %shifted, u0x7F800000
  %is.special = icmp uge i32 %size, 31744
  %magnitude = select i1 %is.special, i32 %special, i32 %finite
  %signed = or i32 %magnitude, %sign
  %result = bitcast i32 %signed to float
  ret float %result
}

define double @__extendhfdf2(half %value) {
  %single = call float @__extendhfsf2(half %value)
  %result = fpext float %single to double
  ret double %result
}

define half @__truncdfhf2(double %value) {
  %bits = bitcast double %value to i64
  %top = lshr i64 %bits, 48
  %sign = and i64 %top, 32768
  %size.bits = and i64 %bits, u0x7FFFFFFFFFFFFFFF
  %size = bitcast i64 %size.bits to double
  ; Adding 2^42 times the value's power of two (2^-14 at least) rounds it to the 10 bits that remain.
  %power = lshr i64 %size.bits, 52
  %exponent = call i64 @llvm.umax.i64(i64 %power, i64 1009)
  %raised = add i64 %exponent, 42
  %shifter.bits = shl i64 %raised, 52
  %shifter = bitcast i64 %shifter.bits to double
  %sum = fadd double %size, %shifter
  %sum.bits = bitcast double %sum to i64
  %mantissa = and i64 %sum.bits, 4095
  %rebiased = sub i64 %exponent, 1009
  %field = shl i64 %rebiased, 10
  %finite = add i64 %field, %mantissa
  %overflows = fcmp oge double %size, 65520.0
  %ordered = select i1 %overflows, i64 31744, i64 %finite
  %is.nan = fcmp uno double %value, 0.0
  %magnitude = select i1 %is.nan, i64 32256, i64 %ordered
  %signed = or i64 %magnitude, %sign
  %word = trunc i64 %signed to i16
  %result = bitcast i16 %word to half
  ret half %result
}

define half @__truncsfhf2(float %value) {
  %wide = fpext float %value to double
  %result = call half @__truncdfhf2(double %wide)
  ret half %result
}
