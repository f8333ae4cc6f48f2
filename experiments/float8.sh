# Float8 linear layers (arXiv 2209.05433, and torchao's recipes).

ARMS=(bf16-mixed float8-{tensorwise,rowwise,rowwise-gw-hp,unscaled})
FULL_ARMS=(llama3/{bf16-mixed,float8-all-gather,float8-rowwise})

share() { [[ $1 != */float8-* ]] || calc "100 * $(metric "$1/seed-0" step "float8_$2" | mean)" %.2f%%; }

training() {
    local arms=("${ARMS[@]/#/tiny/}") published=(19.14 "19.24, a gap of 0.005" "" "" "") i arm
    train "${arms[@]}"
    {
        echo "Arm|The paper's perplexity at 126M|$LOSSES|Underflow|Saturation"
        for i in "${!arms[@]}"; do
            arm=${arms[i]}
            echo "$(label "$arm")|${published[i]}|$(losses "$arm" "${arms[0]}")|$(share "$arm" underflow)|$(share "$arm" saturation)"
        done
    } | table
    verdicts "Scaled float8 matches bf16 in every recipe, where unscaled float8 fails" \
        "$(all_match "${arms[@]:0:4}"); $(fails tiny/{float8-unscaled,bf16-mixed})"
}

score() {
    local model=openai-community/gpt2
    [[ ! $QUICK ]] || model=tiny/bf16-mixed/seed-0
    (become_nibble 1 eval --model $model --data data/scored.txt --batch-size 1 --float8 "$1" --json) \
        2>scores/log | field loss
}

casting() {
    local text=data/wikitext2-test.txt recipe scores=() REMEDY="see $PWD/scores/log"
    [[ ! $QUICK ]] || text=data/stand-in.txt
    make_file data/scored.txt head -c 36000 $text
    mkdir -p scores
    for recipe in off tensorwise unscaled; do
        scores+=("$(remembered "scores/$recipe-$(fingerprint data/scored.txt | tr ' ' -)" score $recipe)")
    done
    table <<END
GPT-2 124M with \`--float8\`|The paper's perplexity at 1.3B|Perplexity|Gap
\`off\`|10.19|$(calc "exp(${scores[0]})" %.2f)|
\`tensorwise\`|10.29, a gap of 0.010|$(calc "exp(${scores[1]})" %.2f)|$(calc "${scores[1]} - ${scores[0]}" %+.3f)
\`unscaled\`|12.59, with residuals cast too|$(calc "exp(${scores[2]})" %.2f)|$(calc "${scores[2]} - ${scores[0]}" %+.3f)
END
    verdicts "Casting a trained model with scales keeps its loss, where casting without them fails" \
        "${scores[1]} - ${scores[0]} <= $MATCH; ${scores[2]} - ${scores[0]} > $MATCH"
}

# Under grad-op a rank sends its half of each weight once in a step. A block has 12 width^2 weights.
gathering() {
    local arms=(sharded/float8-{tensorwise,all-gather}+shard=grad-op+ranks=2) in_bf16 share
    JOBS=1 once "${arms[@]}"
    in_bf16="2 * $(setting "${arms[0]}" layers) * 12 * $(setting "${arms[0]}" width)^2 / 2"
    share=$(calc "1 - ($(traffic "${arms[0]}") - $(traffic "${arms[1]}")) / ($in_bf16)" %.3f)
    echo "- \`--float8-all-gather\` halves the linear weights' traffic (to $share of bf16's, on 2 ranks) and changes no bit:" \
        "$(verdict "$share <= 0.505 && $(same_bits "${arms[@]}")")."
}

small() {
    training
    casting
    gathering
    plot loss "Training loss of the float8 arms" "${ARMS[@]/#/tiny/}"
    page "${ARMS[@]/#/tiny/}"
}

full() {
    local published=("6,150, 47.65 GB" "7,690, 47.77 GB" "6,768, 47.79 GB") i arm
    {
        echo "Arm|torchao's tokens/s and peak on an H100, with selective recomputation|Tokens/s per GPU|Peak"
        for i in "${!FULL_ARMS[@]}"; do
            arm=${FULL_ARMS[i]}
            echo "$(label "$arm")|${published[i]}|$(tokens_per_second "$arm")|$(gigabytes "$(peak "$arm")")"
        done
    } | table
    verdicts \
        "Tensorwise float8 is at least 25% faster than bf16, as in torchao" \
        "$(step_seconds "${FULL_ARMS[0]}") >= 1.25 * $(step_seconds "${FULL_ARMS[1]}")" \
        "Rowwise float8 is at least 10% faster" \
        "$(step_seconds "${FULL_ARMS[0]}") >= 1.10 * $(step_seconds "${FULL_ARMS[2]}")"
    page "${FULL_ARMS[@]}"
}
