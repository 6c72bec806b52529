// RUN: mlir-opt %s -gpu-lower-to-nvvm-pipeline | mlir-runner | FileCheck %s
func.func private @twice(%x: i32) -> i32 {
  %y = arith.addi %x, %x : i32
  return %y : i32
}

func.func @main() {
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %fixed = memref.alloc() : memref<3x5xi32>
  %table = memref.cast %fixed : memref<3x5xi32> to memref<?x?xi32>
  %columns = memref.dim %table, %c1 : memref<?x?xi32>
  %limit = arith.constant -7 : i32
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c3, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%sx = %columns, %sy = %c1, %sz = %c1) {
    %x = memref.load %table[%bx, %tx] : memref<?x?xi32>
    %low = arith.cmpi slt, %x, %limit : i32
    cf.cond_br %low, ^double, ^store(%x : i32)
  ^double:
    %doubled = func.call @twice(%x) : (i32) -> i32
    cf.br ^store(%doubled : i32)
  ^store(%y: i32):
    memref.store %y, %table[%bx, %tx] : memref<?x?xi32>
    gpu.terminator
  }
  return
}
