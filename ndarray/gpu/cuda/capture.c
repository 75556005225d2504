/* Recording the queue as a CUDA graph, and replaying it. */
#include "ndarray/gpu/cuda/device.h"

mx_status mx_cuda_begin_capture(mx_cuda_device *device) {
    MX_TRY(mx_cuda_outside_capture(device, "begin a capture"));
    mx_gpu_graph *graph = mx_alloc_zeroed(1, sizeof *graph);
    if (!graph) return MX_ERR_MEMORY;
    graph->device = device;
    const mx_status status =
        mx_cuda_check(cudaStreamBeginCapture(device->stream, cudaStreamCaptureModeThreadLocal), "begin a capture");
    if (status != MX_OK) {
        mx_free(graph);
        return status;
    }
    device->capture = graph;
    pthread_mutex_lock(&device->lock); /* Another thread's work would be recorded, and not run. */
    return MX_OK;
}

mx_status mx_cuda_end_capture(mx_cuda_device *device, mx_gpu_graph **out) {
    mx_gpu_graph *graph = device->capture;
    if (!graph) return mx_fail(MX_ERR_STATE, "no work on gpu(%d) is being captured", device->id);
    device->capture = NULL;
    pthread_mutex_unlock(&device->lock);

    cudaGraph_t recording = NULL;
    cudaError_t error = cudaStreamEndCapture(device->stream, &recording);
    if (error == cudaSuccess && out) error = cudaGraphInstantiate(&graph->executable, recording, 0);
    if (recording) (void)cudaGraphDestroy(recording);
    if (error == cudaSuccess && out)
        *out = graph;
    else
        mx_cuda_free_graph(graph);

    while (device->dropped) {
        mx_gpu_graph *dropped = device->dropped;
        device->dropped = dropped->next_dropped;
        mx_cuda_free_graph(dropped);
    }
    mx_cuda_free_what_is_due(device);
    return mx_cuda_check(error, "end a capture");
}

mx_status mx_cuda_replay(mx_gpu_graph *graph) {
    MX_TRY(mx_cuda_outside_capture(graph->device, "replay a graph"));
    return mx_cuda_check(cudaGraphLaunch(graph->executable, graph->device->stream), "replay a graph");
}

void mx_cuda_free_graph(mx_gpu_graph *graph) {
    mx_cuda_device *device = graph->device;
    if (device->capture) {
        graph->next_dropped = device->dropped;
        device->dropped = graph;
        return;
    }
    if (graph->executable) (void)cudaGraphExecDestroy(graph->executable);
    for (size_t i = 0; i < graph->num_plans; i++) mx_cuda_release_plan(device, graph->plans[i]);
    mx_free(graph->plans);
    mx_free(graph);
}
