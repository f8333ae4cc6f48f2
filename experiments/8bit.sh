# 8-bit optimizer state (arXiv 2110.02861).

ARMS=(adamw 8bit-{linear,dynamic,blocks} adamw8bit adamwfp8 adamw-stable 8bit-stable)
FULL_ARMS=("${ARMS[@]/#/fineweb/}" vit-huge/{adamw,torchao-8bit,torchao-fp8,adamw8bit,adamwfp8})

# The ablation of the paper's table 3: SET [+SETTINGS]
ablation() {
    compare "In the paper" \
        "$1/adamw${2:-}" "the baseline" \
        "$1/8bit-linear${2:-}" "unstable" \
        "$1/8bit-dynamic${2:-}" "unstable in large models" \
        "$1/8bit-blocks${2:-}" "stable" \
        "$1/adamw8bit${2:-}" "" \
        "$1/adamwfp8${2:-}" ""
    compare "In the paper" \
        "$1/adamw-stable${2:-}" "helps 32 bits too" \
        "$1/8bit-stable${2:-}" "equals 32 bits"
}

judge() {
    verdicts \
        "The whole method matches 32 bits, where a linear code fails" \
        "$(matches "$1"/{8bit,adamw}-stable); $(fails "$1"/{8bit-linear,adamw})" \
        "With a dynamic code, a scale for each block matches 32 bits, where one for each tensor fails" \
        "$(matches "$1"/{8bit-blocks,adamw}); $(fails "$1"/{8bit-dynamic,adamw})" \
        "nibble's own 8-bit and fp8 state match 32 bits, with no change to the model" \
        "$(all_match "$1"/adamw{,8bit,fp8})"
}

small() {
    local arms=("${ARMS[@]/#/tiny/}") hot
    hot=$(scaled tiny/adamw 4) && hot=${hot#tiny/adamw}
    train "${arms[@]}"
    once "${arms[@]/%/$hot}"
    ablation tiny
    say "At four times the rate, on one seed:"
    SEEDS=0 ablation tiny "$hot"

    local size=(--model gpt2-1558m --batch-size 1) saved
    saved="$(plan "${size[@]}" | on_device optimizer) - $(
        plan "${size[@]}" --config "$HERE/arms/8bit-stable.conf" | on_device optimizer
    )"
    say "At 1.5B parameters the paper saves 8.5 GB. \`nibble plan\` gives $(gigabytes "($saved)") for GPT-2 1.5B."
    judge tiny
    plot loss "Training loss of the 8-bit arms" "${arms[@]}"
    page "${arms[@]}"
}

full() {
    ablation fineweb
    judge fineweb
    {
        echo "ViT-H|torchao's accuracy and peak|Accuracy|Peak"
        for row in 'adamw|94.52%, 12.23 GB' 'torchao-8bit|94.30%, 8.33 GB' 'torchao-fp8|94.13%, 8.33 GB' \
            'adamw8bit|' 'adamwfp8|'; do
            echo "$row|$(accuracy "vit-huge/${row%|*}")|$(gigabytes "$(peak "vit-huge/${row%|*}")")"
        done
    } | table
    page "${ARMS[@]/#/fineweb/}"
}
