# 8-bit optimizer state (arXiv 2110.02861).

ARMS=(adamw 8bit-{linear,dynamic,blocks} adamw8bit adamwfp8 adamw-stable 8bit-stable)
FULL_ARMS=("${ARMS[@]/#/fineweb/}" vit-huge/{adamw,torchao-8bit,torchao-fp8,adamw8bit,adamwfp8})
declare -A STABILITY=([adamw]="the baseline" [8bit-linear]=unstable [8bit-dynamic]="unstable in large models"
    [8bit-blocks]=stable [adamw-stable]="helps 32 bits too" [8bit-stable]="equals 32 bits")

# The ablation of the paper's table 3: SET [+lr=HIGH]. The stable embedding changes the model, so the
# arms that have it have a baseline of their own.
ablation() {
    local name baseline hot
    {
        echo "Arm|In the paper|State, bytes|$LOSSES${2:+|Gap at 4x the learning rate}"
        for name in "${ARMS[@]}"; do
            baseline=$1/adamw
            [[ $name != *-stable ]] || baseline+=-stable
            hot=${2:+$(SEEDS=0 losses "$1/$name$2" "$baseline$2")}
            echo "\`$name\`|${STABILITY[$name]:-}|$(bytes "$1/$name" optimizer)|$(losses "$1/$name" "$baseline")|${hot#*|}"
        done
    } | table
}

judge() {
    verdicts \
        "The whole method matches 32 bits, where a linear codebook fails" \
        "$(matches "$1"/{8bit,adamw}-stable); $(fails "$1"/{8bit-linear,adamw})" \
        "With a dynamic codebook, per-block scales match 32 bits, where per-tensor scales fail" \
        "$(matches "$1"/{8bit-blocks,adamw}); $(fails "$1"/{8bit-dynamic,adamw})" \
        "nibble's own 8-bit and fp8 state match 32 bits, with no change to the model" \
        "$(all_match "$1"/adamw{,8bit,fp8})"
}

small() {
    local arms=("${ARMS[@]/#/tiny/}") hot
    train "${arms[@]}"
    hot=$(scaled tiny/adamw 4) && hot=${hot#tiny/adamw}
    once "${arms[@]/%/$hot}"
    ablation tiny "$hot"

    local size=(--model gpt2-1558m --batch-size 1) saved
    saved="$(plan "${size[@]}" | on_device optimizer) - $(
        plan "${size[@]}" --config "$HERE/arms/8bit-stable.conf" | on_device optimizer
    )"
    judge tiny
    echo "- At 1.5B parameters the paper saves 8.5 GB, and \`nibble plan\` gives $(gigabytes "($saved)")."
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
