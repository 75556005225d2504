/* NVRTC, cuBLASLt and cuDNN, each loaded when first needed: together they take far longer to load than mx to start. */
#pragma once

#include <cublasLt.h>
#include <cudnn_adv.h>
#include <cudnn_graph.h>
#include <nvrtc.h>

#include "ndarray/gpu/gpu.h"

/* clang-format off */
#define MX_NVRTC_FUNCTIONS(X) \
    X(nvrtc, Version) X(nvrtc, GetErrorString) X(nvrtc, CreateProgram) X(nvrtc, DestroyProgram) \
    X(nvrtc, CompileProgram) X(nvrtc, GetProgramLogSize) X(nvrtc, GetProgramLog) X(nvrtc, GetCUBINSize) \
    X(nvrtc, GetCUBIN)
#define MX_BLAS_FUNCTIONS(X) \
    X(cublasLt, GetVersion) X(cublasLt, GetStatusString) X(cublasLt, Create) X(cublasLt, Matmul) \
    X(cublasLt, MatmulDescCreate) X(cublasLt, MatmulDescDestroy) X(cublasLt, MatmulDescSetAttribute) \
    X(cublasLt, MatrixLayoutCreate) X(cublasLt, MatrixLayoutDestroy) X(cublasLt, MatrixLayoutSetAttribute) \
    X(cublasLt, MatmulPreferenceCreate) X(cublasLt, MatmulPreferenceDestroy) \
    X(cublasLt, MatmulPreferenceSetAttribute) X(cublasLt, MatmulAlgoGetHeuristic)
#define MX_DNN_FUNCTIONS(X) \
    X(cudnn, GetVersion) X(cudnn, GetErrorString) X(cudnn, GetLastErrorString) X(cudnn, Create) X(cudnn, SetStream) \
    X(cudnn, BackendCreateDescriptor) X(cudnn, BackendDestroyDescriptor) X(cudnn, BackendSetAttribute) \
    X(cudnn, BackendGetAttribute) X(cudnn, BackendFinalize) X(cudnn, BackendExecute) \
    X(cudnn, CreateTensorDescriptor) X(cudnn, DestroyTensorDescriptor) X(cudnn, SetTensorNdDescriptor) \
    X(cudnn, CreateDropoutDescriptor) X(cudnn, DestroyDropoutDescriptor) X(cudnn, SetDropoutDescriptor) \
    X(cudnn, CreateRNNDescriptor) X(cudnn, DestroyRNNDescriptor) X(cudnn, SetRNNDescriptor_v8) \
    X(cudnn, CreateRNNDataDescriptor) X(cudnn, DestroyRNNDataDescriptor) X(cudnn, SetRNNDataDescriptor) \
    X(cudnn, GetRNNWeightSpaceSize) X(cudnn, GetRNNWeightParams) X(cudnn, GetRNNTempSpaceSizes) \
    X(cudnn, RNNForward) X(cudnn, RNNBackwardData_v8) X(cudnn, RNNBackwardWeights_v8)
/* clang-format on */

#define MX_LIBRARY_MEMBER(prefix, name) __typeof__(prefix##name) *(name);

/* Each may be used once mx_cuda_load has succeeded for it. */
extern struct mx_nvrtc { MX_NVRTC_FUNCTIONS(MX_LIBRARY_MEMBER) } mx_nvrtc;

extern struct mx_blas { MX_BLAS_FUNCTIONS(MX_LIBRARY_MEMBER) } mx_blas;

extern struct mx_dnn { MX_DNN_FUNCTIONS(MX_LIBRARY_MEMBER) } mx_dnn;

/* MX_ERR_UNSUPPORTED, with the loader's reason, if the library is missing. */
mx_status mx_cuda_load(mx_gpu_library which);
mx_status mx_cuda_version(mx_gpu_library which, mx_gpu_version *version);
