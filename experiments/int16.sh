# Matmuls in 16-bit integers, from scratch and in a fine-tune.

small() {
    local MATCH=0.01 set
    train tiny/{adamw,int16}
    once smollm2/{adamw,int16}
    {
        echo "Set|Loss in fp32|$LOSSES|Within $MATCH"
        for set in tiny smollm2; do
            [[ $set == tiny ]] || local SEEDS=0
            printf '%s|' "\`$set\`" "$(losses $set/adamw $set/adamw | cut -d'|' -f1)" "$(losses $set/int16 $set/adamw)"
            verdict "$(matches $set/int16 $set/adamw)"
        done
    } | table
    page tiny/{adamw,int16}
}
