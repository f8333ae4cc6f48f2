/* Where weights and gradients lie. A number is how many slots the blocks take turns at, and P is
 * one more than --prefetch: one block is being computed while the others travel.
 *
 *     --offload     stored   own values                     own gradients
 *     none          device   `stored`, or 1 for the casts   each tensor's own
 *     optimizer     host     one for each unit              one for each unit
 *     gradients     host     one for each unit              P
 *     weights       host     P                              P
 *
 *     --shard       gathered              --reduce-every   unreduced
 *     full          P                     micro-batch      2
 *     grad-op       one for each unit     step             one for each unit
 *     none          the own values
 *
 * Spare memory gives blocks slots of their own for their casts, which then last until the update.
 *
 * Under --update-in-backward, gradients take turns at home too: all units at one slot, or at two
 * under offload, which then has P on the device at every level. */
#include "params/internal.h"

enum { ONE_EACH = 0, TWO_IN_TURN = 2 };

/* The kernels sum runs of up to this many elements in fp32. Shards that keep the runs whole have
 * the same norm between them as the tensor. */
enum { LEAST_GRAIN = 1024 };

/* Equal shares, each of whole blocks. So the last ranks may get fewer elements, or none. */
bool params_cut(Params *params, Error *err) {
    const Mesh *mesh = &params->mesh;
    int64_t grain = size_max(LEAST_GRAIN, params->sharding.block_size);
    if (!params_check_globs(params, "replicate", &params->sharding.replicate, err)) return false;
    for (int64_t i = 0; i < params->count; i++) {
        Param *p = params->all[i];
        p->replicated = !params_gather(params) || param_matches(p, &params->sharding.replicate);
        p->is_copy = (p->replicated ? mesh->all : mesh->replicas).rank > 0;
        if (p->replicated) continue;
        p->share = round_up(ceil_div(p->count, mesh->shards.size), grain);
        p->first = size_min(mesh->shards.rank * p->share, p->count);
        p->master.cols = p->master.stride = size_min(p->share, p->count - p->first);
    }
    return true;
}

/* Where whole gradients stay, and have the right dtype, a rank's own are simply part of them. */
static bool owns_part_of_whole(const Params *params) {
    return params_reduce(params) && params->sharding.reduces_once &&
           params->precision.reduce == params->precision.gradient;
}

typedef enum { OWN_VALUES, OWN_GRADS, HOME_GRADS, GATHERED, UNREDUCED, SLOT_KINDS } SlotKind;

static Slot **slot_of(Unit *unit, SlotKind kind) {
    Slot **slots[] = {&unit->local_values, &unit->local_grads, &unit->master_grads, &unit->gathered,
                      &unit->unreduced};
    return slots[kind];
}

/* How many slots of a kind the units of a role have, or -1 for none. */
static int count_turns(const Params *params, SlotKind kind) {
    int in_turn = params->prefetch + 1;
    Offload level = params->offload;
    switch (kind) {
    case OWN_VALUES:
        if (level) return level >= OFFLOAD_WEIGHTS ? in_turn : ONE_EACH;
        return !params_need_cast(params) ? -1 : params_gather(params) ? in_turn : 1;
    case OWN_GRADS:
        if (!level || owns_part_of_whole(params)) return -1;
        if (level < OFFLOAD_GRADIENTS && !params->update_in_backward) return ONE_EACH;
        return params_reduce(params) ? TWO_IN_TURN : in_turn;
    case HOME_GRADS: return !params->update_in_backward ? -1 : level ? TWO_IN_TURN : 1;
    case GATHERED:
        return !params_gather(params) ? -1 : params->sharding.keeps_gathered ? ONE_EACH : in_turn;
    default:
        return !params_reduce(params) ? -1 : params->sharding.reduces_once ? ONE_EACH : TWO_IN_TURN;
    }
}

/* A unit's tensors lie in a slot one after another, and each takes up this much. A whole has room
 * for every rank's share. */
static int64_t bytes_in_slot(const Params *params, const Param *p, SlotKind kind) {
    Tensor at_home = params->offload ? p->master_grad : p->local_grad;
    Tensor t = (Tensor[]){p->local_value, p->local_grad, at_home, p->value, p->grad}[kind];
    int64_t count = tensor_count(t);
    if (kind >= GATHERED && count > 0 && !p->replicated)
        count = size_max(count, size_mul(p->share, params->mesh.shards.size));
    return round_up(size_mul(count, DTYPES[t.dtype].size), MEMORY_ALIGNMENT);
}

/* The slot of the unit that is `turns` before this one and has its role. Frozen units have no slot
 * for gradients, and are stepped over in whole turns so that neighbours never share. */
static Slot *slot_to_share(const Params *params, Unit *unit, SlotKind kind, int turns) {
    /* The head's whole gradient is settled long before the embedding's is begun. */
    if (kind == UNREDUCED && turns && unit->role == ROLE_OUTPUT && !params->first_unit->is_borrowed)
        return params->first_unit->unreduced;
    Unit *other = unit->before;
    for (int back = 1; turns && other; back++, other = other->before) {
        if (kind == HOME_GRADS ? other->is_borrowed : other->role != unit->role) break;
        if (back % turns == 0 && *slot_of(other, kind)) return *slot_of(other, kind);
    }
    return NULL;
}

/* A slot is as large as its largest unit, so all are assigned before any is reserved. */
static bool reserve_slots(Params *params, Memory *memory, SlotKind kind, Error *err) {
    static const char *const names[] = {"a unit in the compute dtype", "a unit's gradient",
                                        "a unit's gradient", "a unit's gathered weights",
                                        "a unit's whole gradient"};
    int turns = count_turns(params, kind);
    bool of_values = kind == OWN_VALUES || kind == GATHERED;
    for (Unit *unit = params->first_unit; unit && turns >= 0; unit = unit->after) {
        if (!of_values && !unit_trains(params, unit)) continue;
        Slot *slot = slot_to_share(params, unit, kind, turns);
        if (slot) slot->is_shared = true;
        if (!slot && !(slot = arena_array(params->arena, 1, sizeof *slot, err))) return false;
        int64_t bytes = 0;
        EACH_PARAM(p, params, unit) bytes = size_add(bytes, bytes_in_slot(params, p, kind));
        slot->bytes = size_max(slot->bytes, bytes);
        *slot_of(unit, kind) = slot;
    }
    for (Unit *unit = params->first_unit; unit; unit = unit->after) {
        Slot *slot = *slot_of(unit, kind);
        if (slot && !slot_to_share(params, unit, kind, turns))
            memory_reserve(memory, &slot->data, names[kind],
                           kind == HOME_GRADS ? params_master_place(params) : PLACE_DEVICE,
                           of_values ? USE_WEIGHTS : USE_GRADIENTS, slot->bytes);
    }
    return true;
}

/* A buffer at home that also serves on the device needs the room that it has there. */
static void reserve_param(const Params *params, Memory *memory, Param *p) {
    Precision precision = params->precision;
    Place home = params_master_place(params);
    if (p->may_be_padded) p->value.rows = round_up(p->value.rows, memory->device->row_multiple);
    int64_t own = p->master.cols, padded = tensor_count(p->value);

    p->local_value =
        tensor_make(NULL, precision.compute, 1, params_gather(params) ? p->share : padded);
    p->host_value = tensor_make(NULL, precision.compute, 1, own);
    bool stored_serves = !params->offload && !params_need_cast(params);
    memory_reserve(
        memory, &p->master.data, p->name, home, USE_WEIGHTS,
        size_mul(stored_serves ? p->local_value.cols : p->share, DTYPES[precision.master].size));
    if (params->offload && params_need_cast(params))
        memory_reserve(memory, &p->host_value.data, p->name, home, USE_WEIGHTS,
                       tensor_bytes(p->host_value));
    if (p->frozen) return;

    bool reduces = params_reduce(params);
    p->grad = tensor_make(NULL, reduces ? precision.reduce : precision.gradient, p->value.rows,
                          p->value.cols);
    p->local_grad = tensor_make(NULL, precision.gradient, 1, reduces ? own : padded);
    p->master_grad = tensor_make(NULL, precision.gradient, 1, own);
    if (!params->update_in_backward && (params->offload || !owns_part_of_whole(params)))
        memory_reserve(memory, &p->master_grad.data, p->name, home, USE_GRADIENTS,
                       tensor_bytes(params->offload ? p->master_grad : p->local_grad));
}

bool params_reserve(Params *params, Memory *memory, Error *err) {
    for (int64_t i = 0; i < params->count; i++) reserve_param(params, memory, params->all[i]);
    float8_gather_reserve(params, memory);
    for (SlotKind kind = 0; kind < SLOT_KINDS; kind++)
        if (!reserve_slots(params, memory, kind, err)) return false;
    params->buffers = arena_array(params->arena, params->count, sizeof(CommBuffer), err);
    params->tensors = arena_array(params->arena, 2 * params->count, sizeof(Tensor), err);
    return params->buffers && params->tensors;
}

/* Blocks leave the shared slots from the first on. The last ones stay, since each of them ends up
 * with a slot to itself. */
bool params_keep_casts(Params *params, Memory *memory, int64_t limit, Error *err) {
    int turns = count_turns(params, OWN_VALUES);
    bool is_cast_again = !params->offload && turns > 0 && count_turns(params, GATHERED) != ONE_EACH;
    for (Unit *unit = params->first_unit; unit && is_cast_again; unit = unit->after) {
        if (unit->role != ROLE_BLOCK) continue;
        const Unit *sharer = unit;
        for (int i = 0; i < turns && sharer; i++) sharer = sharer->after;
        int64_t bytes = unit->local_values->bytes;
        if (!sharer || sharer->role != ROLE_BLOCK ||
            size_add(bytes, MEMORY_ALIGNMENT) > limit - memory_total(memory, PLACE_DEVICE))
            break;
        if (!(unit->local_values = arena_array(params->arena, 1, sizeof(Slot), err))) return false;
        unit->local_values->bytes = bytes;
        memory_reserve(memory, &unit->local_values->data, "a unit in the compute dtype",
                       PLACE_DEVICE, USE_WEIGHTS, bytes);
    }
    return true;
}

/* The tensor's place in its unit's slot of that kind, or `otherwise` if there is none. */
static void *address(const Params *params, Unit *unit, const Param *param, SlotKind kind,
                     void *otherwise) {
    Slot *slot = *slot_of(unit, kind);
    int64_t offset = 0;
    for (int64_t i = unit->first; params->all[i] != param; i++)
        offset += bytes_in_slot(params, params->all[i], kind);
    return slot ? slot->data + offset : otherwise;
}

static void place_param(const Params *params, Unit *unit, Param *p) {
    if (!params_need_cast(params)) p->host_value.data = p->master.data;
    p->local_value.data = address(params, unit, p, OWN_VALUES, p->master.data);
    p->lent = address(params, unit, p, GATHERED, p->local_value.data);
    if (p->frozen) return;
    p->master_grad.data = address(params, unit, p, HOME_GRADS, p->master_grad.data);
    p->local_grad.data = address(params, unit, p, OWN_GRADS, p->master_grad.data);
    p->grad.data = address(params, unit, p, UNREDUCED, p->local_grad.data);
    if (owns_part_of_whole(params))
        p->local_grad.data = param_share_of(params, p, p->grad.data, p->grad.dtype).data;
    if (!params->offload) p->master_grad.data = p->local_grad.data;
}

static bool make_event(Event **event, const Params *params, Error *err) {
    Device *device = params->stream->device;
    return *event || (*event = device->create_event(device, params->arena, err));
}

static bool make_events(Params *params, Unit *unit, Error *err) {
    for (SlotKind kind = 0; kind < SLOT_KINDS; kind++) {
        Slot *slot = *slot_of(unit, kind);
        if (slot &&
            !(make_event(&slot->filled, params, err) && make_event(&slot->freed, params, err)))
            return false;
    }
    return !params->offload || (make_event(&unit->downloaded, params, err) &&
                                make_event(&params->grad_written, params, err));
}

bool params_start(Params *params, Error *err) {
    bool crosses_streams = params->offload || params_reduce(params);
    for (int64_t i = 0; i < params->count; i++)
        if (param_comes_as_codes(params->all[i]))
            params->all[i]->largest = tensor_at(params->scales.largest, 0, i);
    for (Unit *unit = params->first_unit; unit; unit = unit->after) {
        EACH_PARAM(p, params, unit) place_param(params, unit, p);
        if (crosses_streams && !make_events(params, unit, err)) return false;
    }
    return mesh_start(&params->mesh, params->stream->device, params->arena, err);
}
