"""The preset dictionary with which zlib compresses the headers of packed arrays.

It is part of the stored format, and must never change. It is the header of a typical forecast, which
it shrinks from 340 bytes to under 100. Any other header is merely compressed less.
"""

HEADER_DICTIONARY = (
    b'{"what":"forecast","method":"differences","arrays":[["p_gust_by_direction","f4",[49,37],[4,0.00390625,'
    b'[]]],["speed_by_direction_ms","f4",[49,37],[7,0.0,[]]],["gust_lift_ms","f4",[49],[7,0.0,[]]],["coded_e'
    b'xcess_ms","f4",[49],[7,0.0,[]]],["spread","f4",[49,4],[6,0.0,[]]],["corrections","f4",[49,5],[6,0.0,[]'
    b']],["p_convective_by_direction","f4",[49,37],[4,0.001953125,[]]],["convective_gust_ms","f4",[49],[7,0.'
    b'0,[]]],["convective_spread","f4",[49,2],[5,0.0,[]]],["p_direction","f4",[49,37],[5,0.001953125,[36]]],'
    b'["speed_ms","f4",[49,11],[4,0.0,[2,5,8]]],["valid_epoch_h","i4",[49],[23,0.0,[]]],["gfs_uv_ms","f4",[4'
    b'9,2],[23,0.0,[]]],["stft_uv_ms","f4",[49,2],[23,0.0,[]]],["is_beyond_training","b1",[49],[23,0.0,[]]],'
    b'["is_mixed","b1",[49],[23,0.0,[]]],["window_weights","f4",[9],[23,0.0,[]]],["outlook_weights","f4",[10'
    b'],[23,0.0,[]]],["direction_deg_true","f4",[49],[23,0.0,[]]],["p_direction_within_20deg","f4",[49],[23,'
    b'0.0,[]]],["p_gust","f4",[49],[23,0.0,[]]],["gust_ms","f4",[49],[23,0.0,[]]],["gust_p90_ms","f4",[49],['
    b'23,0.0,[]]],["ifs_uv_ms","f4",[49,2],[23,0.0,[]]]]}'
)
