// Every op and type that a kernel may hold. supported.cc lists which upstream ops those are.
#ifndef SMALTI_DIALECT_DIALECT_H_
#define SMALTI_DIALECT_DIALECT_H_

#include "dialect/context.h"
#include "dialect/ops.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#endif  // SMALTI_DIALECT_DIALECT_H_
