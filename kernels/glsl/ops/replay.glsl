// replay.glsl: reads the list of the records that a span replays before its own rows.

const uint MOST_REPLAYED = 15;

uint replay_column(uint span, uint column) {
    return uint(Ints(replays).at[span * (2 + MOST_REPLAYED) + column]);
}

uint first_replayed_row(uint span) {
    return replay_column(span, 0);
}

uint replayed_rows(uint span) {
    if (REPLAYS == 0) return 0;
    return replay_column(span, 1);
}

uint replayed_record(uint span, uint index) {
    return replay_column(span, 2 + index);
}
