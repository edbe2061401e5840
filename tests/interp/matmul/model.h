// What matmul.h promises, as plain scalar loops.
#ifndef SMALTI_TESTS_INTERP_MATMUL_MODEL_H_
#define SMALTI_TESTS_INTERP_MATMUL_MODEL_H_

#include "interp/matmul/matmul.h"

namespace smalti::interp {

void ModelMatmul(const MatmulProblem& problem);

}  // namespace smalti::interp

#endif  // SMALTI_TESTS_INTERP_MATMUL_MODEL_H_
