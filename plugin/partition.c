// Chooses the nodes that Kintune takes, and gathers them into as few parts as it can. A part runs
// as one node, so no path may leave it and come back.
#include "provider.h"
#include "serialize.h"

// Earlier versions may leave what a sub-graph takes from outside out of its part's inputs, and give
// the parts of a second offer the names of the first's.
enum { MENDED_HOST = 32 };

typedef struct Member Member;

// A value that a node reads, other than a constant.
typedef struct {
    Member *producer; // NULL for an input of the graph
    bool is_plain;    // a tensor that can enter or leave a part
    bool is_captured; // by a sub-graph
} Read;

struct Member {
    const OrtNode *node;
    Read *reads;
    size_t read_count;
    double weight_bytes;
    bool is_taken;
    bool is_needed; // by an output of the graph
    size_t stage;   // how many parts must run after this node's own
    size_t part;    // from 1 for a taken node, and otherwise 0
};

typedef struct {
    Job *job;
    const Provider *provider;
    Member *members; // each after those that it reads
    size_t count, part_count;
} Partition;

static void leave(Partition *partition, Member *member, const char *reason) {
    if (!member->is_taken)
        return;
    const char *name, *operator_name;
    ORT(partition->job, Node_GetName, member->node, &name);
    ORT(partition->job, Node_GetOperatorType, member->node, &operator_name);
    Values outputs = node_outputs(partition->job, member->node);
    if (!*name && outputs.count) // as in Kintune's other messages
        name = value_name(partition->job, outputs.at[0]);
    host_log(partition->job->host, partition->provider->logger, ORT_LOGGING_LEVEL_INFO,
             "leaves the node '%s' (%s) to ONNX Runtime: %s", name, operator_name, reason);
    member->is_taken = false;
}

static bool is_plain_tensor(Job *job, const OrtValueInfo *value) {
    return element_bytes(value_form(job, value).element) > 0;
}

static size_t id_of(Job *job, const OrtNode *node) {
    size_t id;
    ORT(job, Node_GetId, node, &id);
    return id;
}

static void add_reads(Job *job, Member *member, Values values, bool are_captured, Member **by_id) {
    for (size_t i = 0; i < values.count; i++) {
        const OrtValueInfo *value = values.at[i];
        if (value_is_constant(job, value)) {
            Form form = value_form(job, value);
            member->weight_bytes += form_bytes(&form);
        } else if (value) {
            const OrtNode *producer = NULL;
            ORT(job, ValueInfo_GetValueProducer, value, &producer, NULL);
            member->reads[member->read_count++] =
                (Read){producer ? by_id[id_of(job, producer)] : NULL, is_plain_tensor(job, value),
                       are_captured};
        }
    }
}

static void describe_member(Partition *partition, Member *member, Member **by_id) {
    Job *job = partition->job;
    const char *owner = NULL;
    ORT(job, Node_GetEpName, member->node, &owner);
    member->is_taken = !owner || !*owner;

    Values inputs = node_inputs(job, member->node), captures = node_captures(job, member->node);
    member->reads = job_array(job, Read, inputs.count + captures.count);
    add_reads(job, member, inputs, false, by_id);
    add_reads(job, member, captures, true, by_id);
    member->weight_bytes += node_inner_bytes(job, member->node);
    if (member->weight_bytes > MOST_WEIGHT_BYTES)
        leave(partition, member, "its weights are larger than 2 GB");

    Values outputs = node_outputs(job, member->node);
    for (size_t i = 0; i < outputs.count; i++) {
        bool is_result = false;
        if (outputs.at[i])
            ORT(job, ValueInfo_IsGraphOutput, outputs.at[i], &is_result);
        member->is_needed |= is_result;
        if (is_result && !is_plain_tensor(job, outputs.at[i]))
            leave(partition, member, "its output is not a tensor that Kintune can hand over");
    }
}

static void describe_members(Partition *partition, Nodes nodes) {
    Job *job = partition->job;
    size_t id_count = 0;
    for (size_t i = 0; i < nodes.count; i++)
        if (id_of(job, nodes.at[i]) >= id_count)
            id_count = id_of(job, nodes.at[i]) + 1;
    Member **by_id = job_array(job, Member *, id_count);
    for (size_t i = 0; i < nodes.count; i++) {
        Member *member = by_id[id_of(job, nodes.at[i])] = &partition->members[i];
        member->node = nodes.at[i];
        describe_member(partition, member, by_id);
    }
    for (size_t i = nodes.count; i-- > 0;) {
        Member *member = &partition->members[i];
        member->is_taken &= member->is_needed; // a part must have an output
        for (const Read *read = member->reads; read < member->reads + member->read_count; read++)
            if (read->producer)
                read->producer->is_needed |= member->is_needed;
    }
}

static void release_report(const OrtApi *api, void *report) {
    (void)api;
    kintune_report_free(report);
}

static void leave_unsupported(Partition *partition, const OrtGraph *graph) {
    Job *job = partition->job;
    Bytes *bytes = job_array(job, Bytes, 1);
    bool *is_lost = job_array(job, bool, partition->count);
    job_defer(job, bytes_release, bytes);
    serialize_outline(job, graph, bytes, is_lost);
    kintune_report *report;
    job_check_kintune(job, ORT_FAIL, kintune_survey(bytes->at, bytes->size, &report));
    job_defer(job, release_report, report);
    const kintune_report *refusals = kintune_report_get(report, "refusals");
    for (size_t i = 0; i < partition->count; i++) {
        const char *refusal = kintune_report_string(kintune_report_at(refusals, (int)i));
        if (is_lost[i])
            refusal = "it has an attribute that is too large, or of a kind that is not supported";
        if (refusal)
            leave(partition, &partition->members[i], refusal);
    }
}

// Each node runs as late as it can. That keeps the arithmetic of shapes, and the decoding of
// weights, in the part that needs the result, where Kintune does them while it compiles.
static size_t assign_stages(Partition *partition) {
    size_t first = 0;
    for (size_t i = 0; i < partition->count; i++)
        partition->members[i].stage = partition->members[i].part = 0;
    for (size_t i = partition->count; i-- > 0;) {
        const Member *member = &partition->members[i];
        first = member->stage > first ? member->stage : first;
        for (const Read *read = member->reads; read < member->reads + member->read_count; read++) {
            Member *producer = read->producer;
            size_t stage = member->stage + (producer && producer->is_taken && !member->is_taken);
            if (producer && producer->stage < stage)
                producer->stage = stage;
        }
    }
    return first + 1;
}

// The taken nodes of a stage are one part, or several in a row if their weights do not fit in one.
static void assign_parts(Partition *partition) {
    typedef struct {
        size_t part;
        double weight_bytes;
    } Open;
    Open *by_stage = job_array(partition->job, Open, assign_stages(partition));
    partition->part_count = 0;
    for (Member *member = partition->members; member < partition->members + partition->count;
         member++) {
        Open *open = &by_stage[member->stage];
        if (!member->is_taken)
            continue;
        if (!open->part || open->weight_bytes + member->weight_bytes > MOST_WEIGHT_BYTES)
            *open = (Open){++partition->part_count};
        open->weight_bytes += member->weight_bytes;
        member->part = open->part;
    }
}

// Says whether it has left any node, since the parts must then be formed again.
static bool leave_bad_crossings(Partition *partition) {
    static const char reason[] = "it shares a value with other nodes that cannot be handed over";
    bool is_any = false;
    for (Member *member = partition->members; member < partition->members + partition->count;
         member++) {
        for (const Read *read = member->reads; read < member->reads + member->read_count; read++) {
            bool may_cross = read->is_plain && (!read->is_captured || !member->part ||
                                                partition->job->host->version >= MENDED_HOST);
            if (may_cross || member->part == (read->producer ? read->producer->part : 0))
                continue;
            leave(partition, member->part ? member : read->producer, reason);
            is_any = true;
        }
    }
    return is_any;
}

static void claim_parts(Partition *partition, OrtEpGraphSupportInfo *claims) {
    Job *job = partition->job;
    const OrtNode **nodes = job_array(job, const OrtNode *, partition->count);
    OrtNodeFusionOptions options = {OLDEST_HOST,
                                    .drop_constant_initializers = false}; // see pieces.h
    size_t taken = 0;
    for (size_t part = 1; part <= partition->part_count; part++) {
        size_t count = 0;
        for (size_t i = 0; i < partition->count; i++)
            if (partition->members[i].part == part)
                nodes[count++] = partition->members[i].node;
        ORT(job, GetEpApi()->EpGraphSupportInfo_AddNodesToFuse, claims, nodes, count, &options);
        taken += count;
    }
    host_log(job->host, partition->provider->logger, ORT_LOGGING_LEVEL_INFO,
             "takes %zu of %zu nodes, in %zu part%s", taken, partition->count,
             partition->part_count, partition->part_count == 1 ? "" : "s");
}

// Version 1.23 names no parent, so there only what the nodes read can tell.
static bool is_subgraph(Job *job, const OrtGraph *graph, Nodes nodes) {
    const OrtNode *parent = NULL;
    ORT(job, Graph_GetParentNode, graph, &parent);
    bool is_inner = parent;
    for (size_t i = 0; !is_inner && i < nodes.count; i++) {
        Values lists[] = {node_inputs(job, nodes.at[i]), node_captures(job, nodes.at[i])};
        for (const Values *reads = lists; reads < lists + 2; reads++)
            for (size_t j = 0; !is_inner && j < reads->count; j++)
                if (reads->at[j])
                    ORT(job, ValueInfo_IsFromOuterScope, reads->at[j], &is_inner);
    }
    return is_inner;
}

void provider_claim(Job *job, Provider *provider, const OrtGraph *graph,
                    OrtEpGraphSupportInfo *claims) {
    // ONNX Runtime offers a sub-graph before its node. Taking it would rule out taking the node.
    Nodes nodes = graph_nodes(job, graph);
    if (!nodes.count || is_subgraph(job, graph, nodes) ||
        (provider->has_parts && job->host->version < MENDED_HOST))
        return;
    names_free(&provider->inputs);
    names_copy(job, graph_inputs(job, graph), &provider->inputs);
    Partition partition = {job, provider, job_array(job, Member, nodes.count), nodes.count};
    describe_members(&partition, nodes);
    leave_unsupported(&partition, graph);
    do
        assign_parts(&partition);
    while (leave_bad_crossings(&partition));
    claim_parts(&partition, claims);
}
