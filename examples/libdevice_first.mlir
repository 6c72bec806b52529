// gpudiff sweep --transform examples/libdevice_first.mlir --ops 'math.*' --types f32
//
// The generic math and arith patterns can convert the same ops as the libdevice ones. Only the benefit makes
// libdevice win: set it to 0, and gpudiff reports `wrong-pattern`.
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%payload: !transform.any_op {transform.readonly}) {
    %device = transform.structured.match ops{["gpu.module"]} in %payload : (!transform.any_op) -> !transform.any_op
    transform.apply_conversion_patterns to %device {
      transform.apply_conversion_patterns.dialect_to_llvm "memref"
      transform.apply_conversion_patterns.dialect_to_llvm "math"
      transform.apply_conversion_patterns.gpu.gpu_to_nvvm {benefit = 5 : i16}
      transform.apply_conversion_patterns.dialect_to_llvm "arith"
    } with type_converter {
      transform.apply_conversion_patterns.memref.memref_to_llvm_type_converter {index_bitwidth = 64}
    } {partial_conversion, legal_ops = ["gpu.module"], legal_dialects = ["nvvm", "llvm"]} : !transform.any_op
    transform.yield
  }
}
