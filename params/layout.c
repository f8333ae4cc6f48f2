/* Where weights and gradients lie. A number is how many slots the blocks take turns at.
 *
 *     --offload     stored   values                         gradients
 *     none          device   `stored`, or 1 for the casts   each tensor's own
 *     optimizer     host     one for each unit              one for each unit
 *     gradients     host     one for each unit              2
 *     weights       host     2                              2
 *
 * With two slots, one block is being computed while its neighbour travels. */
#include "params/slots.h"

enum { ONE_EACH = 0, TWO_IN_TURN = 2 };

static Slot **slot_of(Unit *unit, Use use) {
    return use == USE_WEIGHTS ? &unit->values : &unit->grads;
}

static int64_t unit_bytes(const Params *params, const Unit *unit, Use use) {
    int64_t bytes = 0;
    EACH_PARAM(p, params, unit)
        bytes = size_add(bytes, bytes_in_slot(use == USE_WEIGHTS ? p->value : p->grad));
    return bytes;
}

/* The slot of the unit that is `turns` before this one and has its role. Frozen units have no slot
 * for gradients, and are stepped over in whole turns so that neighbours never share. */
static Slot *slot_to_share(Unit *unit, Use use, int turns) {
    Unit *other = unit->before;
    for (int back = 1; turns && other && other->role == unit->role; back++, other = other->before)
        if (back % turns == 0 && *slot_of(other, use)) return *slot_of(other, use);
    return NULL;
}

/* A slot is as large as its largest unit, so all are assigned before any is reserved. */
static bool reserve_slots(Params *params, Memory *memory, Use use, int turns, Error *err) {
    for (Unit *unit = params->first_unit; unit; unit = unit->after) {
        int64_t bytes = unit_bytes(params, unit, use);
        if (bytes == 0) continue;
        Slot *slot = slot_to_share(unit, use, turns);
        if (slot) slot->is_shared = true;
        if (!slot && !(slot = pool_array(params->pool, 1, sizeof *slot, err))) return false;
        slot->bytes = size_max(slot->bytes, bytes);
        *slot_of(unit, use) = slot;
    }
    const char *name = use == USE_WEIGHTS ? "a unit in the compute dtype" : "a unit's gradient";
    for (Unit *unit = params->first_unit; unit; unit = unit->after) {
        Slot *slot = *slot_of(unit, use);
        if (slot && !slot_to_share(unit, use, turns))
            memory_reserve(memory, &slot->data, name, PLACE_DEVICE, use, slot->bytes);
    }
    return true;
}

static void reserve_param(const Params *params, Memory *memory, Param *p) {
    Precision precision = params->precision;
    Place home = params_home_place(params);
    if (p->may_be_padded) p->value.rows = round_up(p->stored.rows, memory->device->row_multiple);
    /* Where the model computes with `stored` itself, that needs room for the padding. */
    Tensor room = p->stored;
    if (!params->offload && !params_need_cast(params)) room.rows = p->value.rows;
    memory_reserve(memory, &p->stored.data, p->name, home, USE_WEIGHTS, tensor_bytes(room));
    p->home_value = tensor_make(NULL, precision.compute, p->stored.rows, p->stored.cols);
    if (params->offload && params_need_cast(params))
        memory_reserve(memory, &p->home_value.data, p->name, home, USE_WEIGHTS,
                       tensor_bytes(p->home_value));
    if (p->frozen) return;

    p->grad = tensor_make(NULL, precision.gradient, p->value.rows, p->value.cols);
    p->home_grad = tensor_make(NULL, precision.gradient, p->stored.rows, p->stored.cols);
    memory_reserve(memory, &p->home_grad.data, p->name, home, USE_GRADIENTS,
                   tensor_bytes(params->offload ? p->home_grad : p->grad));
}

bool params_reserve(Params *params, Memory *memory, Error *err) {
    Offload level = params->offload;
    for (int64_t i = 0; i < params->count; i++) reserve_param(params, memory, params->all[i]);
    if (!level)
        return !params_need_cast(params) || reserve_slots(params, memory, USE_WEIGHTS, 1, err);
    return reserve_slots(params, memory, USE_WEIGHTS,
                         level >= OFFLOAD_WEIGHTS ? TWO_IN_TURN : ONE_EACH, err) &&
           reserve_slots(params, memory, USE_GRADIENTS,
                         level >= OFFLOAD_GRADIENTS ? TWO_IN_TURN : ONE_EACH, err);
}

static bool make_event(Event **event, const Params *params, Error *err) {
    Device *device = params->stream->device;
    return *event || (*event = device->create_event(device, params->pool, err));
}

static bool make_slot_events(Slot *slot, const Params *params, Error *err) {
    return !slot ||
           (make_event(&slot->filled, params, err) && make_event(&slot->freed, params, err));
}

bool params_start(Params *params, Error *err) {
    for (Unit *unit = params->first_unit; unit; unit = unit->after) {
        int64_t offset = 0;
        EACH_PARAM(p, params, unit) {
            if (!params_need_cast(params)) p->home_value.data = p->stored.data;
            if (p->frozen) continue;
            p->grad.data = unit->grads ? unit->grads->data + offset : p->home_grad.data;
            offset += bytes_in_slot(p->grad);
        }
        if (params->offload && !(make_slot_events(unit->values, params, err) &&
                                 make_slot_events(unit->grads, params, err) &&
                                 make_event(&unit->downloaded, params, err) &&
                                 make_event(&params->grad_written, params, err)))
            return false;
    }
    return true;
}
