# nibble's own claims, which frontier, long and fine-tune test on different sets.

OURS=(adamw8bit adamwfp8 adamw4bit lean) # each should match fp32 AdamW
LEAD=0.1                                 # nats, by which lean-muon4bit should beat fp32 AdamW

leads() { gap_is_at_most "$1" "$2" -$LEAD; }

# The verdict on the claim about an arm, if there is a claim: ARM BASELINE
judge_ours() {
    local name=${1#*/}
    name=${name%%+*}
    if [[ $name == lean-muon4bit ]]; then
        verdict "$(leads "$1" "$2")"
    elif [[ " ${OURS[*]} " == *" $name "* ]]; then
        verdict "$(matches "$1" "$2")"
    fi
}

# A table of arms against the first of them.
standings() {
    local arm
    {
        echo "Arm|Bytes|Learning rate|$LOSSES|Step time|Claim"
        for arm; do
            printf '%s|' "$(label "${arm%+lr=*}")" "$(bytes "$arm")" "$(setting "$arm" lr)" "$(losses "$arm" "$1")"
            echo "$(calc "$(fastest_step "$arm") / $(fastest_step "$1")" %.2f)|$(judge_ours "$arm" "$1")"
        done
    } | table
}

# Lists a tuned arm at its best learning rate, and at half and twice that if those came within 0.05
# nats on seed 0. All of these are run on every seed, because seeds differ by about as much.
contenders() {
    local factor rival
    echo "${BEST[$1]:-$1}"
    [[ ! $QUICK ]] || return 0
    for factor in 0.5 2; do
        rival=$(scaled "${BEST[$1]}" $factor)
        if is "$(SEEDS=0 gap "$rival" "${BEST[$1]}") <= 0.05"; then echo "$rival"; fi
    done
}

# Of the contenders of some tuned arms, the one with the least mean loss.
winner() {
    local arm rival
    for arm; do
        for rival in $(contenders "$arm"); do echo "$(mean_loss "$rival") $rival"; done
    done | sort -g | sed -n '1s/.* //p'
}

# fp32 AdamW with beta1 = 0.8 if the set has 0.9, and otherwise with 0.9. SET/adamw must have run.
with_other_beta1() { echo "$1/adamw+beta1=$(calc "$(setting "$1/adamw" beta1) == 0.9 ? 0.8 : 0.9")"; }

# A table of seed 0's losses around the best learning rate of each tuned arm.
sweeps() {
    local arm factor
    {
        echo "Arm|Best learning rate|Loss at 0.5x|At 1x|At 2x"
        for arm; do
            printf '%s|%s' "$(label "$arm")" "$(setting "${BEST[$arm]}" lr)"
            for factor in 0.5 1 2; do
                printf '|%s' "$(show_loss "$(loss "$(scaled "${BEST[$arm]}" $factor)/seed-0")")"
            done
            echo
        done
    } | table
}
