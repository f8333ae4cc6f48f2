# Rounding the updates of bf16 weights (arXiv 2010.06192).

ARMS=(adamw bf16-{nearest,stochastic,kahan})
PUBLISHED=("the baseline" "up to 7 points of accuracy behind" "enough on 5 of 7 tasks" "with both, -0.1 to +0.2 on all 7")
FULL_ARMS=("${ARMS[@]/#/fineweb/}" "${ARMS[@]/#/llama-1b/}")

# The percentage of weights that one step from the run's oldest checkpoint leaves unchanged.
count_unchanged() {
    local before after
    before=$(oldest_checkpoint "$1")
    after=$1/branch/checkpoints/step-$((${before##*-} + 1))
    branch "$1" 1 --stop-after "${after##*-}"
    # A weight is two bytes at an even offset. The two files have the same header.
    { cmp -l {"$before","$after"}/model.safetensors || (($? == 1)); } |
        awk -v all="$(start_of "${1%/*}" | field params)" '
            { weight = int(($1 - 1) / 2); changed += weight != last; last = weight }
            END { printf "%.1f%%\n", 100 * (1 - changed / all) }'
    rm -r "$1/branch"
}

unchanged() {
    [[ $1 == */bf16-* && ! $FULL ]] && ! has_diverged "$1/seed-0" || return 0
    remembered "$1/seed-0/unchanged" count_unchanged "$1/seed-0"
}

# The table for a set. The claim is that a remedy matches fp32 weights, where nearest rounding fails.
results() {
    local i arm claim
    {
        echo "On \`$1\`|In the paper|Bytes|$LOSSES|Unchanged weights|Claim"
        for i in "${!ARMS[@]}"; do
            arm=$1/${ARMS[i]} claim=''
            ((i < 2)) || claim=$(verdict "$(matches "$arm" "$1/adamw"); $(fails "$1"/{bf16-nearest,adamw})")
            echo "$(label "$arm")|${PUBLISHED[i]}|$(bytes "$arm")|$(losses "$arm" "$1/adamw")|$(unchanged "$arm")|$claim"
        done
    } | table
}

# With normal noise, a loss that is $MATCH nats higher means a squared error exp(2 * $MATCH) times as large.
least_squares() {
    local arm errors=() steps=${QUICK:+100} most
    for arm in "${ARMS[@]}"; do
        errors+=("$(synthetic least-squares "$arm" --steps "${steps:-20000}" --lr 1e-3)")
    done
    most="${errors[0]} * exp(2 * $MATCH)"
    say "$(printf 'On least squares, where noise alone gives 0.25, the four arms have squared errors of %.4f, %.4f, %.4f and %.4f.' \
        "${errors[@]}") The claim, for both remedies:" \
        "$(verdict "${errors[2]} <= $most && ${errors[3]} <= $most; ${errors[1]} > $most")."
}

small() {
    build synthetic || die "synthetic is not in $PROGRAMS"
    train "${ARMS[@]/#/tiny/}"
    once "${ARMS[@]/#/distilgpt2-slow/}"
    results tiny
    SEEDS=0 results distilgpt2-slow
    least_squares
    SEEDS=0 plot loss "Training loss of distilgpt2 at a learning rate of 1e-5" "${ARMS[@]/#/distilgpt2-slow/}"
    page "${ARMS[@]/#/tiny/}"
}

full() {
    say "GPT-2 124M:"
    results fineweb
    say "Llama 3.2 1B at a learning rate of 1e-5:"
    results llama-1b
    page "${ARMS[@]/#/fineweb/}"
}
