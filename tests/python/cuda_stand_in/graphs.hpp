// The part of the stand-in driver that has graphs of kernels.
//
// Parameters are copied when they are given. Of the nodes that are ready the latest runs first, so
// that a missing dependency shows.
#include <algorithm>
#include <list>

struct CUgraphNode_st {
    CUgraph graph;
    size_t number;
    std::vector<CUgraphNode> dependencies;
    CUmodule module;
    Emulated *emulated;
    unsigned blocks, threads, shared_bytes;
    std::vector<uint64_t> parameters;
};
struct CUgraph_st {
    std::list<CUgraphNode_st> nodes;
};
struct CUgraphExec_st {
    CUgraph origin;
    CUcontext context;
    std::vector<CUgraphNode_st> nodes;
    std::vector<size_t> order;
};

static void take_kernel(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS_v1 *given) {
    CUfunction function = given->func;
    REQUIRE(handles.count(function->module) && given->kernelParams && !given->extra);
    REQUIRE(given->gridDimX >= 1 && given->gridDimX <= INT32_MAX);
    REQUIRE(given->blockDimX >= 1 && given->blockDimX <= 1024);
    REQUIRE(given->sharedMemBytes <= function->most_shared_bytes);
    REQUIRE(given->gridDimY == 1 && given->gridDimZ == 1);
    REQUIRE(given->blockDimY == 1 && given->blockDimZ == 1);
    node->module = function->module;
    node->emulated = function->emulated;
    node->blocks = given->gridDimX;
    node->threads = given->blockDimX;
    node->shared_bytes = given->sharedMemBytes;
    node->parameters.clear();
    if (!function->emulated)
        return;
    int count = *(int *)dlsym(function->module->library, ("arity_" + function->name).c_str());
    for (int i = 0; i < count; i++)
        node->parameters.push_back(*(uint64_t *)given->kernelParams[i]);
}

static bool has_node(CUgraph graph, CUgraphNode node) {
    return handles.count(graph) && std::any_of(graph->nodes.begin(), graph->nodes.end(),
                                               [=](auto &each) { return &each == node; });
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) {
    CALL_IN_CONTEXT("");
    REQUIRE(flags == 0);
    return create(graph);
}

// CUDA 12 has a _v2 of both, and still exports the names that take the first kind of parameters.
#undef cuGraphAddKernelNode
#undef cuGraphExecKernelNodeSetParams

extern "C" CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph,
                                         const CUgraphNode *dependencies, size_t count,
                                         const CUDA_KERNEL_NODE_PARAMS_v1 *given) {
    CALL_IN_CONTEXT("%s", given->func->name.c_str());
    REQUIRE(handles.count(graph) && (dependencies || !count));
    std::vector<CUgraphNode> before(dependencies, dependencies + count);
    for (CUgraphNode each : before)
        REQUIRE(has_node(graph, each) && std::count(before.begin(), before.end(), each) == 1);
    graph->nodes.push_back({graph, graph->nodes.size(), before});
    take_kernel(*node = &graph->nodes.back(), given);
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                     unsigned long long flags) {
    CALL_IN_CONTEXT("");
    REQUIRE(handles.count(graph) && flags == 0);
    create(executable);
    CUgraphExec made = *executable;
    *made = {graph, stack.back(), {graph->nodes.begin(), graph->nodes.end()}};
    std::vector<bool> has_run(made->nodes.size());
    auto is_ready = [&](const CUgraphNode_st &node) {
        return !has_run[node.number] &&
               std::all_of(node.dependencies.begin(), node.dependencies.end(),
                           [&](CUgraphNode each) { return has_run[each->number]; });
    };
    while (made->order.size() < made->nodes.size()) {
        size_t next = std::find_if(made->nodes.rbegin(), made->nodes.rend(), is_ready)->number;
        made->order.push_back(next);
        has_run[next] = true;
    }
    return CUDA_SUCCESS;
}

extern "C" CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                                   const CUDA_KERNEL_NODE_PARAMS_v1 *given) {
    CALL_IN_CONTEXT("%s", given->func->name.c_str());
    REQUIRE(handles.count(executable) && has_node(executable->origin, node));
    take_kernel(&executable->nodes.at(node->number), given);
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    REQUIRE(handles.count(executable) && handles.count(stream));
    CALL_IN_CONTEXT("%zu", executable->nodes.size());
    REQUIRE(executable->context == stack.back());
    DeviceAccess access;
    for (size_t number : executable->order) {
        CUgraphNode node = &executable->nodes[number];
        REQUIRE(handles.count(node->module));
        std::vector<void *> parameters;
        for (uint64_t &each : node->parameters)
            parameters.push_back(&each);
        if (node->emulated)
            node->emulated(node->blocks, node->threads, node->shared_bytes, parameters.data());
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    CALL_IN_CONTEXT("");
    return destroy(executable);
}

CUresult cuGraphDestroy(CUgraph graph) {
    CALL_IN_CONTEXT("");
    return destroy(graph);
}
