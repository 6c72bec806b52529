// RUN: mlir-opt %s -test-vulkan-runner-pipeline \
// RUN:   | mlir-runner - --entry-point-result=void | FileCheck %s
// ----------------------------------------------------------------
!row = memref<?xf32>
module attributes {
  gpu.container_module,
  spirv.target_env = #spirv.target_env<
    #spirv.vce<v1.3, [Shader], [SPV_KHR_storage_buffer_storage_class]>, #spirv.resource_limits<>>
} {
  gpu.module @device {
    gpu.func @scale(%row: !row, %factor: f32) kernel
        attributes {spirv.entry_point_abi = #spirv.entry_point_abi<workgroup_size = [2, 1, 1]>} {
      %i = gpu.global_id x
      %x = memref.load %row[%i] : !row
      %y = arith.mulf %x, %factor : f32
      memref.store %y, %row[%i] : !row
      gpu.return
    }
  }

  func.func @scale_row(%row: !row, %factor: f32) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c2 = arith.constant 2 : index
    %size = memref.dim %row, %c0 : !row
    %blocks = arith.ceildivui %size, %c2 : index
    %ready = gpu.wait async
    %done = gpu.launch_func async [%ready] @device::@scale
        blocks in (%blocks, %c1, %c1) threads in (%c2, %c1, %c1) args(%row : !row, %factor : f32)
    gpu.wait [%done]
    return
  }

  // CHECK: [0, 0, 0, 0, 0, 0]
  func.func @main() {
    %half = arith.constant 0.5 : f32
    %minus = arith.constant -3.0 : f32
    %c20 = arith.constant 20 : index
    %fixed = memref.alloc() : memref<6xf32>
    %short = memref.cast %fixed : memref<6xf32> to !row
    %long = gpu.alloc(%c20) : !row
    call @scale_row(%short, %half) : (!row, f32) -> ()
    call @scale_row(%long, %minus) : (!row, f32) -> ()
    call @scale_row(%long, %minus) : (!row, f32) -> ()
    %any = memref.cast %short : !row to memref<*xf32>
    call @printMemrefF32(%any) : (memref<*xf32>) -> ()
    return
  }
  func.func private @printMemrefF32(memref<*xf32>)
}
