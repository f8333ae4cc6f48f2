/* data/chat/prompts.h: the kinds of chat template, and the words of Stanford Alpaca's prompt. */
#pragma once

typedef enum {
    TEMPLATE_PLAIN,  /* nibble's, for a model that has none */
    TEMPLATE_ALPACA, /* nibble's, which writes Stanford Alpaca's prompt */
    TEMPLATE_OWN,    /* whatever the tokenizer's files hold */
} TemplateKind;

/* The exact wording matters: models tuned on Alpaca are prompted with it. */
#define ALPACA_TASK "Below is an instruction that describes a task"
#define ALPACA_PAIRED ", paired with an input that provides further context"
#define ALPACA_REQUEST ". Write a response that appropriately completes the request."
#define ALPACA_INSTRUCTION "\n\n### Instruction:\n"
#define ALPACA_INPUT "\n\n### Input:\n"
#define ALPACA_RESPONSE "\n\n### Response:"
