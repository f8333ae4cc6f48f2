# ZeRO-Offload (arXiv 2101.06840).

ARMS=(adamw offload-{optimizer,gradients,weights})
FULL_ARMS=(vit-giant/{torchao-plain,torchao-plain+offload={optimizer,gradients}} llama3-one-card/offload-weights)

DEEPEST=256

# The billions of parameters in the deepest GPT-2 of width 4,096 that fits the paper's GPU of 32 GB.
largest_model() {
    local fits=1 too_deep=$((DEEPEST + 1)) layers
    local options=(--config "$HERE/arms/$1.conf" --model gpt2-1558m --width 4096 --heads 32 --batch-size 1
        --recompute --device cuda --device-memory 31GiB)
    while layers=$(((fits + too_deep) / 2)) && ((layers > fits)); do
        if [[ $(plan "${options[@]}" --layers $layers) == *'"fits": true'* ]]; then fits=$layers; else too_deep=$layers; fi
    done
    ((fits < DEEPEST)) || printf 'over '
    calc "$(plan "${options[@]}" --layers $fits | field params) / 1e9" %.1f
}

# The bytes per parameter that one step copies. A run of one step is subtracted, because it copies
# as much as the longer run to start and to save.
copied() {
    local all first steps
    all=$(field "$2" <"$1/seed-0/emulator.json")
    first=$(field "$2" <"$1+steps=1/seed-0/emulator.json")
    steps=$(setting "$1" steps)
    per_parameter "$1" "($all - $first) / ($steps - 1)"
}

small() {
    local arms=("${ARMS[@]/#/emulated/}") published=(1.4B "" 13B "") largest=() has_emulator=1 arm i
    for arm in "${ARMS[@]}"; do largest+=("$(largest_model "$arm")"); done
    build nibble-emulated || has_emulator=''
    [[ ! $has_emulator ]] || NIBBLE=$PROGRAMS/nibble-emulated once "${arms[@]}" "${arms[@]/%/+steps=1}"
    {
        echo "Arm|Largest model in the paper|Largest here${has_emulator:+|Bytes on the GPU|Uploaded per step|Downloaded}"
        for i in "${!arms[@]}"; do
            arm=${arms[i]}
            printf '%s' "$(label "$arm")|${published[i]}|${largest[i]}B"
            echo "${has_emulator:+|$(bytes "$arm")|$(copied "$arm" bytes_up)|$(copied "$arm" bytes_down)}"
        done
    } | table
    verdicts "With the state and the gradients offloaded, as in the paper, 13B parameters fit" \
        "${largest[2]#over } >= 13; ${largest[0]} < 13" \
        "That is ten times the model that fits without offload" "${largest[2]#over } >= 10 * ${largest[0]}"
    if [[ ! $has_emulator ]]; then
        say "The runs are skipped: the emulated GPU needs CUDA's headers and a C++ compiler."
        return
    fi
    echo "- Offload changes no bit of the trained weights:" \
        "$(verdict "$(for arm in "${arms[@]:1}"; do same_bits "$arm" emulated/adamw; done | mean) == 1")."
    SEEDS=0 page "${arms[@]}"
}

full() {
    local published=("1.27 s, 9.82 GB" "1.52 s, 5.24 GB" "1.53 s, 4.01 GB" "") i arm
    {
        echo "Arm|torchao's step and peak on a 4070 Ti Super|Step|Peak"
        for i in "${!FULL_ARMS[@]}"; do
            arm=${FULL_ARMS[i]}
            echo "$arm|${published[i]}|$(calc "$(step_seconds "$arm")" '%.2f s')|$(gigabytes "$(peak "$arm")")"
        done
    } | table
    verdicts "With gradients offloaded, the ViT peaks no higher than in torchao" "$(peak "${FULL_ARMS[2]}") <= 4.01e9"
    page "${FULL_ARMS[@]}"
}
