# 4-bit optimizer state (arXiv 2309.01507).

ARMS=(adamw 4bit-{zero,no-zero,linear,rank-1} adamw-factored adamw4bit)
FULL_ARMS=("${ARMS[@]/#/e2e/}" vit-huge/{adamw,torchao-4bit,adamw4bit}
    llama2-alpaca/{torchao-plain,torchao-8bit,torchao-4bit,adamw4bit,lean})
BLEU=(67.7 "65.7, and 66% unstable" 67.4 "" 67.8 67.6 "")

# The ablation of the paper's table 1, on a set.
ablation() {
    local i arm
    {
        echo "Arm|The paper's BLEU|State, bytes|$LOSSES"
        for i in "${!ARMS[@]}"; do
            arm=$1/${ARMS[i]}
            echo "$(label "$arm")|${BLEU[i]}|$(bytes "$arm" optimizer)|$(losses "$arm" "$1/adamw")"
        done
    } | table
    verdicts \
        "4 bits match 32 if v's codebook has no zero, and fail if it has one" \
        "$(matches "$1"/{4bit-no-zero,adamw}); $(fails "$1"/{4bit-zero,adamw})" \
        "The paper's rank-1 scales match 32 bits" "$(matches "$1"/{4bit-rank-1,adamw})" \
        "A factored v matches 32 bits" "$(matches "$1"/adamw{-factored,})" \
        "nibble's own 4-bit state matches 32 bits" "$(matches "$1"/adamw{4bit,})"
}

small() {
    local arms=("${ARMS[@]/#/tiny/}") vit=(vit/adamw{,8bit,fp8,4bit})
    train "${arms[@]}"
    once "${vit[@]}"
    ablation tiny

    local saved=() arm
    for arm in "${arms[@]}"; do [[ ! -d $arm/seed-0/checkpoints ]] || saved+=("$arm"); done
    SEEDS=0 plot divisor "The update's factor 1/sqrt(v), as in the paper's figure 3" "${saved[@]}"

    local published=(94.52% 94.30% 94.13% 94.13%) i
    details
    say "The small ViT, on one seed:"
    {
        echo "Arm|torchao's ViT-H on RESISC45|Accuracy|$LOSSES"
        for i in "${!vit[@]}"; do
            echo "$(label "${vit[i]}")|${published[i]}|$(accuracy "${vit[i]}")|$(SEEDS=0 losses "${vit[i]}" vit/adamw)"
        done
    } | table
    verdicts "Its 8-bit, fp8 and 4-bit arms all match 32 bits" \
        "$(SEEDS=0 all_match "${vit[@]}")"
    page "${arms[@]}"
}

full() {
    local row arm
    ablation e2e
    {
        echo "ViT-H|torchao's accuracy and peak|Accuracy|Peak"
        for row in 'adamw|94.52%, 12.23 GB' 'torchao-4bit|94.13%, 7.72 GB' 'adamw4bit|'; do
            arm=vit-huge/${row%|*}
            echo "$row|$(accuracy "$arm")|$(gigabytes "$(peak "$arm")")"
        done
    } | table
    {
        echo "Llama 2 7B|torchao's peak and tokens/s on an A100|Peak|Tokens/s|$LOSSES"
        for row in 'torchao-plain|51.6 GB, 3,200' 'torchao-8bit|39.1 GB, 2,900' 'torchao-4bit|33.2 GB, 2,900' \
            'adamw4bit|' 'lean|'; do
            arm=llama2-alpaca/${row%|*}
            echo "$row|$(gigabytes "$(peak "$arm")")|$(tokens_per_second "$arm")|$(losses "$arm" llama2-alpaca/torchao-plain)"
        done
    } | table
    page "${ARMS[@]/#/e2e/}"
}
