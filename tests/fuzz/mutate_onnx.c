// Changes one field of a model at a time. Changing bytes alone would nearly always break the
// lengths of the messages around them, and so try little but the parser.
#include "fuzz/fuzz.h"

#include "formats/onnx_message.h"
#include "ops/operator.h"

#include <math.h>
#include <string.h>

typedef struct {
    ProtobufCMessage *message;
    const ProtobufCFieldDescriptor *field;
} Site;

typedef struct {
    Arena *arena;
    Random random;
    List(Site) sites;
    List(char *) strings;
} Mutator;

static size_t width_of(const ProtobufCFieldDescriptor *field) {
    switch (field->type) {
    case PROTOBUF_C_TYPE_INT32:
    case PROTOBUF_C_TYPE_FLOAT:
    case PROTOBUF_C_TYPE_BOOL:
    case PROTOBUF_C_TYPE_ENUM: return 4;
    case PROTOBUF_C_TYPE_BYTES: return sizeof(ProtobufCBinaryData);
    default: return 8;
    }
}

static bool is_list(Site site) {
    return site.field->label == PROTOBUF_C_LABEL_REPEATED;
}

static void *member(Site site) {
    return (char *)site.message + site.field->offset;
}

// A list's count, or an optional field's flag.
static void *quantifier(Site site) {
    return (char *)site.message + site.field->quantifier_offset;
}

static size_t count_of(Site site) {
    return is_list(site) ? *(size_t *)quantifier(site) : 1;
}

static void *item(Site site, size_t i) {
    return is_list(site) ? *(char **)member(site) + i * width_of(site.field) : member(site);
}

// Lists and numbers count only once for each message, and only if it uses them or at random, so
// that the many fields which a message leaves out do not take most of the turns.
static void collect(Mutator *mutator, ProtobufCMessage *message) {
    for (unsigned i = 0; message && i < message->descriptor->n_fields; i++) {
        Site site = {message, &message->descriptor->fields[i]};
        bool is_used = is_list(site) ? count_of(site) > 0
                       : site.field->quantifier_offset
                           ? *(protobuf_c_boolean *)quantifier(site)
                           : *(void **)member(site) != site.field->default_value;
        if (is_used || random_below(&mutator->random, 8) == 0)
            list_push(mutator->arena, &mutator->sites, site);
        for (size_t j = 0; is_used && j < count_of(site); j++) {
            if (site.field->type == PROTOBUF_C_TYPE_MESSAGE)
                collect(mutator, *(ProtobufCMessage **)item(site, j));
            if (site.field->type == PROTOBUF_C_TYPE_STRING)
                list_push(mutator->arena, &mutator->strings, *(char **)item(site, j));
        }
    }
}

// Small, or next to a power of two.
static int64_t any_integer(Random *random) {
    if (random_below(random, 3))
        return random_below(random, 4) ? random_below(random, 8) - 2 : random_below(random, 30);
    uint64_t large =
        ((uint64_t)1 << random_below(random, 64)) + (uint64_t)random_below(random, 3) - 1;
    return (int64_t)(random_below(random, 4) ? large : -large);
}

static float any_float(Random *random) {
    static const float odd[] = {NAN, INFINITY, -INFINITY, 1e-30F, 0.5F, 1e30F};
    return random_below(random, 2) ? odd[random_below(random, COUNT_OF(odd))]
                                   : (float)any_integer(random);
}

static const char *any_operator(Mutator *mutator) {
    List(const char *) names = {0};
    for (const OperatorFamily *family = operator_families; family->title; family++)
        for (const Operator *row = family->operators; row->name; row++)
            list_push(mutator->arena, &names, row->name);
    return names.at[random_below(&mutator->random, names.count)];
}

static ProtobufCBinaryData any_bytes(Mutator *mutator, const void *old, size_t size) {
    size_t room = size + 16;
    uint8_t *bytes = arena_alloc(mutator->arena, room + 1);
    if (size)
        memcpy(bytes, old, size);
    size = LLVMFuzzerMutate(bytes, size, room);
    bytes[size] = 0;
    return (ProtobufCBinaryData){size, bytes};
}

static const char *any_string(Mutator *mutator, Site site, const char *old) {
    if (strcmp(site.field->name, "op_type") == 0)
        return any_operator(mutator);
    if (mutator->strings.count && random_below(&mutator->random, 2))
        return mutator->strings.at[random_below(&mutator->random, mutator->strings.count)];
    if (!old || random_below(&mutator->random, 4) == 0)
        return "";
    return (const char *)any_bytes(mutator, old, strlen(old)).data;
}

static bool mutate_packed(Mutator *outer, const ProtobufCMessageDescriptor *kind,
                          ProtobufCBinaryData *packed);

// A sub-graph, or a tensor's raw elements.
static void mutate_bytes(Mutator *mutator, Site site, ProtobufCBinaryData *bytes) {
    Random *random = &mutator->random;
    if (strcmp(site.field->name, "g") == 0 &&
        mutate_packed(mutator, &onnx__graph__descriptor, bytes))
        return;
    int64_t choice = random_below(random, 4);
    if (choice < 2 && bytes->len >= 8)
        memcpy(bytes->data + 8 * random_below(random, (int64_t)bytes->len / 8),
               &(int64_t){any_integer(random)}, 8);
    else if (choice < 3 && bytes->len >= 4)
        memcpy(bytes->data + 4 * random_below(random, (int64_t)bytes->len / 4),
               &(float){any_float(random)}, 4);
    else
        *bytes = any_bytes(mutator, bytes->data, bytes->len);
}

static void mutate_item(Mutator *mutator, Site site, void *value) {
    switch (site.field->type) {
    case PROTOBUF_C_TYPE_MESSAGE:
        *(void **)value = NULL;
        if (is_list(site) || random_below(&mutator->random, 2)) {
            const ProtobufCMessageDescriptor *kind = site.field->descriptor;
            *(void **)value = arena_alloc(mutator->arena, kind->sizeof_message);
            protobuf_c_message_init(kind, *(void **)value);
        }
        break;
    case PROTOBUF_C_TYPE_STRING:
        *(const char **)value = any_string(mutator, site, *(const char **)value);
        break;
    case PROTOBUF_C_TYPE_BYTES: mutate_bytes(mutator, site, value); break;
    case PROTOBUF_C_TYPE_FLOAT: *(float *)value = any_float(&mutator->random); break;
    default: memcpy(value, &(int64_t){any_integer(&mutator->random)}, width_of(site.field));
    }
}

// Appends a copy of an item, or a new one to an empty list.
static void lengthen(Mutator *mutator, Site site, size_t copied) {
    size_t count = count_of(site), width = width_of(site.field);
    char *items = arena_alloc(mutator->arena, (count + 1) * width);
    if (count) {
        memcpy(items, item(site, 0), count * width);
        memcpy(items + count * width, item(site, copied), width);
    } else {
        mutate_item(mutator, site, items);
    }
    *(char **)member(site) = items;
    *(size_t *)quantifier(site) = count + 1;
}

static void mutate_site(Mutator *mutator, Site site) {
    size_t count = count_of(site), at = (size_t)random_below(&mutator->random, (int64_t)count);
    int64_t choice = random_below(&mutator->random, 6);
    if (!is_list(site)) {
        mutate_item(mutator, site, member(site));
        if (site.field->quantifier_offset)
            *(protobuf_c_boolean *)quantifier(site) = choice > 0;
    } else if (count == 0 || choice == 0) {
        lengthen(mutator, site, at);
    } else if (choice == 1 || site.field->type == PROTOBUF_C_TYPE_MESSAGE) {
        memmove(item(site, at), item(site, at + 1), (count - at - 1) * width_of(site.field));
        *(size_t *)quantifier(site) = count - 1;
    } else {
        mutate_item(mutator, site, item(site, at));
    }
}

static bool mutate_packed(Mutator *outer, const ProtobufCMessageDescriptor *kind,
                          ProtobufCBinaryData *packed) {
    Mutator mutator = {outer->arena, {random_bits(&outer->random)}};
    ProtobufCMessage *message = message_parse(mutator.arena, kind, packed->data, packed->len);
    collect(&mutator, message);
    if (!mutator.sites.count)
        return false;
    do
        mutate_site(&mutator, mutator.sites.at[random_below(&mutator.random, mutator.sites.count)]);
    while (random_below(&mutator.random, 4) == 0);
    packed->data = arena_alloc(mutator.arena, protobuf_c_message_get_packed_size(message));
    packed->len = protobuf_c_message_pack(message, packed->data);
    return true;
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t room, unsigned seed) {
    Mutator mutator = {arena_create(), {seed}};
    ProtobufCBinaryData packed = {size, bytes};
    if (random_below(&mutator.random, 8) &&
        mutate_packed(&mutator, &onnx__model__descriptor, &packed) && packed.len <= room)
        memcpy(bytes, packed.data, size = packed.len);
    else
        size = LLVMFuzzerMutate(bytes, size, room);
    arena_destroy(mutator.arena);
    return size;
}
