/* Reads XLA's convolutions: cuDNN custom calls, and plain `convolution` instructions. */
#include "cli/import/hlo.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SIZE, STRIDE, PAD, LHS_DILATE, RHS_DILATE, RHS_REVERSAL, WINDOW_FIELDS };

typedef struct instruction {
    const ct_log_place *place;
    const ct_hlo_scope *scope;
    const char *attributes;
    bool plain, fused;
    convtune_pass pass;
    ct_hlo_operand tensors[CT_SEEN_TENSORS];
    /* For each tensor, the dimension of its shape that is n (or k), c, and each spatial one. */
    int dimension[CT_SEEN_TENSORS][CT_MAX_DIMENSIONS];
    int64_t window[WINDOW_FIELDS][CONVTUNE_MAX_RANK], pad_high[CONVTUNE_MAX_RANK];
    ct_logged_conv seen;
} instruction;

static bool read_target(instruction *self, const char *target)
{
    static const struct {
        const char *name;
        convtune_pass pass;
        bool fused;
    } targets[] = {{"Forward", CONVTUNE_FWD, false},
                   {"BiasActivationForward", CONVTUNE_FWD, true},
                   {"BackwardInput", CONVTUNE_DGRAD, false},
                   {"BackwardFilter", CONVTUNE_WGRAD, false}};
    const char *name = target + strlen("__cudnn$conv");
    const size_t length = strcspn(name, "\\\"', ");
    for (int i = 0; i < CT_LENGTH(targets); i++) {
        if (strlen(targets[i].name) == length && memcmp(targets[i].name, name, length) == 0) {
            self->pass = targets[i].pass;
            self->fused = targets[i].fused;
            return true;
        }
    }
    return ct_refuse(self->place, "the target __cudnn$conv%.*s is not supported", (int)length,
                     name);
}

/* The window and the labels describe the forward convolution, whatever the pass. */
static bool read_tensors(instruction *self, const char *result, const char *operands)
{
    static const int roles[][3] = {[CONVTUNE_FWD] = {CT_SEEN_X, CT_SEEN_W, CT_SEEN_Y},
                                   [CONVTUNE_DGRAD] = {CT_SEEN_Y, CT_SEEN_W, CT_SEEN_X},
                                   [CONVTUNE_WGRAD] = {CT_SEEN_X, CT_SEEN_Y, CT_SEEN_W}};
    const int *role = roles[self->pass];
    ct_hlo_operand bias = {0};
    ct_skip(&result, "(");
    if (!ct_hlo_read_operand(self->place, self->scope, &operands, &self->tensors[role[0]]) ||
        !ct_hlo_read_operand(self->place, self->scope, &operands, &self->tensors[role[1]]) ||
        !ct_hlo_read_shape(self->place, &result, &self->tensors[role[2]].shape) ||
        (self->fused && !ct_hlo_read_operand(self->place, self->scope, &operands, &bias)))
        return false;
    self->seen.bias = self->fused;
    self->seen.bias_dtype = bias.shape.dtype;
    self->seen.rank = self->tensors[CT_SEEN_X].shape.rank - 2;
    self->attributes = operands;
    return self->seen.rank >= 1 || ct_refuse(self->place, "there is no spatial dimension");
}

/* As in b01f_01io->b01f. */
static bool read_labels(instruction *self)
{
    static const char *const letters[] = {"bf012", "oi012", "bf012"}, *ends[] = {"_", "->", ""};
    const char *labels = ct_hlo_attribute(self->attributes, "dim_labels"), *at = labels;
    if (!labels)
        return ct_refuse(self->place, "dim_labels is missing; was the line wrapped or cut?");
    const int count = self->seen.rank + 2;
    for (int role = 0; role < CT_SEEN_TENSORS; role++) {
        bool good =
            self->tensors[role].shape.rank == count && strspn(at, letters[role]) == (size_t)count;
        for (int i = 0; good && i < count; i++) {
            const char *letter = memchr(at, letters[role][i], count);
            good = letter != NULL;
            self->dimension[role][i] = good ? (int)(letter - at) : 0;
        }
        at += good ? count : 0;
        if (!good || !ct_skip(&at, ends[role]))
            return ct_refuse(self->place, "dim_labels=%.*s does not fit the shapes",
                             (int)strcspn(labels, ", "), labels);
    }
    return true;
}

static bool read_window_field(instruction *self, const char **at)
{
    static const char *const keys[] = {
        "size=", "stride=", "pad=", "lhs_dilate=", "rhs_dilate=", "rhs_reversal="};
    int field = 0;
    while (field < WINDOW_FIELDS && !ct_skip(at, keys[field]))
        field++;
    for (int d = 0; field < WINDOW_FIELDS && d < self->seen.rank; d++)
        if ((d > 0 && !ct_skip(at, "x")) || !ct_scan_number(at, &self->window[field][d]) ||
            (field == PAD && !(ct_skip(at, "_") && ct_scan_number(at, &self->pad_high[d]))))
            return false;
    return field < WINDOW_FIELDS;
}

static bool read_window(instruction *self)
{
    const char *window = ct_hlo_attribute(self->attributes, "window"), *at = window;
    if (!window || !ct_skip(&at, "{"))
        return ct_refuse(self->place, "the window is missing; was the line wrapped or cut?");
    for (int d = 0; d < self->seen.rank; d++)
        self->window[STRIDE][d] = self->window[LHS_DILATE][d] = self->window[RHS_DILATE][d] = 1;
    for (; *at != '}'; at += strspn(at, " "))
        if (!read_window_field(self, &at))
            return ct_refuse(self->place, "cannot read window=%.*s}", (int)strcspn(window, "}"),
                             window);
    return true;
}

static int64_t size_of(const instruction *self, int role, int logical)
{
    return self->tensors[role].shape.sizes[self->dimension[role][logical]];
}

static bool read_count(const instruction *self, const char *key, int64_t *count)
{
    const char *value = ct_hlo_attribute(self->attributes, key);
    *count = 1;
    return !value || ct_scan_number(&value, count) || ct_refuse(self->place, "cannot read %s", key);
}

static bool read_sizes(instruction *self)
{
    ct_logged_conv *seen = &self->seen;
    int64_t batch_groups = 1;
    if (!read_count(self, "feature_group_count", &seen->groups) ||
        !read_count(self, "batch_group_count", &batch_groups))
        return false;
    if (batch_groups != 1)
        return ct_refuse(self->place, "batch_group_count=%" PRId64 " cannot be represented",
                         batch_groups);
    seen->n = size_of(self, CT_SEEN_X, 0);
    seen->c = size_of(self, CT_SEEN_X, 1);
    seen->k = size_of(self, CT_SEEN_Y, 1);
    if (size_of(self, CT_SEEN_Y, 0) != seen->n || size_of(self, CT_SEEN_W, 0) != seen->k ||
        size_of(self, CT_SEEN_W, 1) * seen->groups != seen->c)
        return ct_refuse(self->place, "the shapes and feature_group_count disagree on the batch "
                                      "or the channels");
    for (int d = 0; d < seen->rank; d++) {
        seen->axes[d] = (ct_seen_axis){.in = size_of(self, CT_SEEN_X, d + 2),
                                       .out = size_of(self, CT_SEEN_Y, d + 2),
                                       .filter = size_of(self, CT_SEEN_W, d + 2),
                                       .stride = self->window[STRIDE][d],
                                       .dilation = self->window[RHS_DILATE][d],
                                       .pad_low = self->window[PAD][d],
                                       .pad_high = self->pad_high[d]};
        if (seen->axes[d].filter != self->window[SIZE][d])
            return ct_refuse(self->place, "the window's size is not the filter's");
    }
    return true;
}

static void read_orders(instruction *self)
{
    const int count = self->seen.rank + 2;
    for (int role = 0; role < CT_SEEN_TENSORS; role++) {
        const ct_hlo_shape *shape = &self->tensors[role].shape;
        ct_seen_tensor *tensor = &self->seen.tensors[role];
        *tensor = (ct_seen_tensor){.dtype = shape->dtype, .ordered = true};
        for (int i = 0; i < count; i++)
            for (int logical = 0; logical < count; logical++)
                if (self->dimension[role][logical] == shape->minor_to_major[i])
                    tensor->order[count - 1 - i] = logical;
    }
}

/* Whether the filter is read backwards along an axis, by the window or by a `reverse` before. */
static bool mirrored(const instruction *self, int axis)
{
    const char *filter = self->tensors[CT_SEEN_W].definition;
    const char *call = filter ? strchr(filter, ' ') : NULL;
    const char *list =
        call && ct_skip(&call, " reverse(") ? ct_hlo_attribute(call, "dimensions") : NULL;
    const bool reversed =
        list && memchr(list, '0' + self->dimension[CT_SEEN_W][axis + 2], strcspn(list, "}"));
    return reversed != (self->window[RHS_REVERSAL][axis] != 0);
}

/* A convolution of a dilated input with a mirrored filter is exactly a data gradient. */
static bool is_data_gradient(const instruction *self)
{
    bool exact = self->plain && self->seen.groups == 1;
    for (int d = 0; d < self->seen.rank; d++) {
        const ct_seen_axis *axis = &self->seen.axes[d];
        exact &= axis->stride == 1 && (axis->filter == 1 || mirrored(self, d));
    }
    return exact;
}

static bool read_as_data_gradient(instruction *self)
{
    ct_logged_conv *seen = &self->seen;
    for (int d = 0; d < seen->rank; d++) {
        const ct_seen_axis was = seen->axes[d];
        const int64_t reach = ct_axis_window(&was) - 1, stride = self->window[LHS_DILATE][d];
        if (was.out != (was.in - 1) * stride + 1 + was.pad_low + was.pad_high - reach)
            return ct_refuse(self->place, "the output's size is not what the window gives");
        seen->axes[d] = (ct_seen_axis){was.out,
                                       was.in,
                                       was.filter,
                                       stride,
                                       was.dilation,
                                       reach - was.pad_low,
                                       reach - was.pad_high};
    }
    ct_untranspose(seen);
    int *order = seen->tensors[CT_SEEN_W].order;
    for (int i = 0; i < seen->rank + 2; i++)
        order[i] = order[i] < 2 ? 1 - order[i] : order[i];
    return true;
}

static bool resolve_transposition(instruction *self)
{
    bool dilates = false;
    unsigned reversed = 0;
    for (int d = 0; d < self->seen.rank; d++) {
        dilates |= self->window[LHS_DILATE][d] != 1;
        reversed |= self->window[RHS_REVERSAL][d] ? 1U << (d + 2) : 0;
    }
    if ((dilates || reversed) && is_data_gradient(self))
        return read_as_data_gradient(self);
    self->seen.tensors[CT_SEEN_W].mirrored = reversed;
    return !dilates || ct_refuse(self->place, "lhs_dilate cannot be represented, except as an "
                                              "ungrouped data gradient with its filter mirrored");
}

/* It is a name in the backend's JSON, or in old releases a number. */
static bool read_activation(instruction *self)
{
    const char *mode = strstr(self->attributes, "activation_mode");
    if (!mode)
        return ct_refuse(self->place, "the fused activation is unknown without backend_config");
    mode += strlen("activation_mode");
    mode += strspn(mode, "\\\": ");
    const size_t length = strcspn(mode, "\\\",} ");
    char name[32];
    snprintf(name, sizeof name, "%.*s", (int)length, mode);
    if (strcmp(name, "kRelu") == 0 || strcmp(name, "2") == 0)
        self->seen.activation = "relu";
    else if (strcmp(name, "kNone") != 0 && strcmp(name, "0") != 0)
        return ct_refuse(self->place, "the fused activation %s is not supported", name);
    return true;
}

/* `text` runs from the result's shape to the end of the instruction. */
static void read_instruction(instruction *self, const char *text, const char *operands)
{
    const char *target = strstr(operands, "__cudnn$conv");
    if (!self->plain && !target) {
        if (ct_hlo_attribute(operands, "dim_labels") && !strstr(operands, "custom_call_target"))
            ct_refuse(self->place, "custom_call_target is missing; was the line wrapped or cut?");
        else if (ct_hlo_attribute(operands, "dim_labels"))
            ct_refuse(self->place, "this custom_call_target is not supported");
        return;
    }
    if (!self->plain && !read_target(self, target))
        return;
    self->seen.passes = 1U << self->pass;
    if (!read_tensors(self, text, operands) || !read_labels(self) || !read_window(self) ||
        !read_sizes(self) || (self->fused && !read_activation(self)))
        return;
    read_orders(self);
    if (resolve_transposition(self))
        ct_report_conv(self->place, &self->seen);
}

static bool is_assigned(const char *line, const char *at)
{
    return at - line >= 3 && memcmp(at - 3, " = ", 3) == 0;
}

/* What follows a result's shape or tuple; NULL if nothing does. */
static const char *find_opcode(const char *result)
{
    const char *end = result[0] == '(' ? strstr(result, ") ") : result;
    return end ? strchr(end, ' ') : NULL;
}

/* The next instruction's result. The tuner prints its custom calls without "name = ". */
static const char *find_result(const char *line, const char *at)
{
    for (; *at; at++) {
        const bool has_name = is_assigned(line, at);
        if (!has_name && *at != '(')
            continue;
        const char *type = at + (*at == '(');
        const size_t length = strspn(type, "abcdefghijklmnopqrstuvwxyz0123456789");
        if (length == 0 || type[length] != '[')
            continue;
        if (has_name)
            return at;
        /* Operands are in brackets too, but a comma follows theirs. */
        int depth = 1;
        for (; *type && depth > 0; type++)
            depth += (*type == '(') - (*type == ')');
        if (ct_skip(&type, " custom-call("))
            return at;
    }
    return NULL;
}

/* Some logs put a whole message on one line, so a line may hold several instructions. */
void ct_read_xla(ct_log_place place, const ct_hlo_scope *scope, const char *line)
{
    place.tool = "XLA";
    const char *result = find_result(line, line);
    if (!result && strstr(line, "__cudnn$conv") && strstr(line, "dim_labels="))
        ct_refuse(&place, "the start of the instruction is missing; was the line wrapped or cut?");
    for (const char *next = NULL; result; result = next) {
        next = find_result(line, result + 1);
        const size_t length = next ? (size_t)(next - result) : strlen(result);
        char *text = memcpy(ct_resize(NULL, length + 1, 1), result, length);
        text[length] = '\0';
        const char *opcode = find_opcode(text);
        instruction self = {.place = &place, .scope = scope};
        self.plain = opcode && ct_skip(&opcode, " convolution(");
        if (self.plain || (opcode && ct_skip(&opcode, " custom-call("))) {
            /* The tuner repeats an instruction for each algorithm that it tries. */
            self.seen.is_mention = !is_assigned(line, result);
            const ct_hlo_name name =
                self.seen.is_mention ? (ct_hlo_name){"", 0} : ct_hlo_name_before(line, result - 3);
            snprintf(self.seen.name, sizeof self.seen.name, "%.*s", name.length, name.text);
            read_instruction(&self, text, opcode);
        }
        free(text);
    }
}
