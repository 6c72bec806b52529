// gpudiff check examples/multiply.mlir
gpu.module @kernels {
  gpu.func @multiply(%a: memref<4x4xf32>, %b: memref<4x4xf32>, %out: memref<4x4xf32>) kernel
      attributes {known_block_size = array<i32: 1, 1, 1>, known_grid_size = array<i32: 4, 4, 1>} {
    %x = gpu.block_id x
    %y = gpu.block_id y
    %left = memref.load %a[%x, %y] : memref<4x4xf32>
    %right = memref.load %b[%x, %y] : memref<4x4xf32>
    %product = arith.mulf %left, %right : f32
    memref.store %product, %out[%x, %y] : memref<4x4xf32>
    gpu.return
  }
}
