/* The C interface of libdarknet. Its names and layouts are those of AlexeyAB/darknet, so programs
 * built against either header run on either library. The `darknet_` names are additions.
 *
 * Failure  No function exits or aborts. One that fails prints a line on stderr, sets
 *          darknet_last_error(), and returns NULL, an image without data, or as noted.
 * Memory   Whatever the caller owns comes from malloc, and the release functions call free.
 * Threads  Different networks can run in parallel. Calls on one network run one at a time.
 */
#ifndef DARKNET_API
#define DARKNET_API

/* Programs written for Darknet rely on this header to include these. */
#include <assert.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef LIB_API
#define LIB_API __attribute__((visibility("default")))
#endif

#define SECRET_NUM -1234

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Enumerations ---------------------------------------------------------------------------- */

typedef enum {
    CONVOLUTIONAL, DECONVOLUTIONAL, CONNECTED, MAXPOOL, LOCAL_AVGPOOL, SOFTMAX, DETECTION, DROPOUT,
    CROP, ROUTE, COST, NORMALIZATION, AVGPOOL, LOCAL, SHORTCUT, SCALE_CHANNELS, SAM, ACTIVE, RNN,
    GRU, LSTM, CONV_LSTM, HISTORY, CRNN, BATCHNORM, NETWORK, XNOR, REGION, YOLO, GAUSSIAN_YOLO,
    ISEG, REORG, REORG_OLD, UPSAMPLE, LOGXENT, L2NORM, EMPTY, BLANK, CONTRASTIVE, IMPLICIT
} LAYER_TYPE;

typedef enum {
    LOGISTIC, RELU, RELU6, RELIE, LINEAR, RAMP, TANH, PLSE, REVLEAKY, LEAKY, ELU, LOGGY, STAIR,
    HARDTAN, LHTAN, SELU, GELU, SWISH, MISH, HARD_MISH, NORM_CHAN, NORM_CHAN_SOFTMAX,
    NORM_CHAN_SOFTMAX_MAXVAL
} ACTIVATION;

typedef enum {
    CLASSIFICATION_DATA, DETECTION_DATA, CAPTCHA_DATA, REGION_DATA, IMAGE_DATA, COMPARE_DATA,
    WRITING_DATA, SWAG_DATA, TAG_DATA, OLD_CLASSIFICATION_DATA, STUDY_DATA, DET_DATA, SUPER_DATA,
    LETTERBOX_DATA, REGRESSION_DATA, SEGMENTATION_DATA, INSTANCE_DATA, ISEG_DATA
} data_type;

typedef enum { CONSTANT, STEP, EXP, POLY, STEPS, SIG, RANDOM, SGDR } learning_rate_policy;
typedef enum { DEFAULT_NMS, GREEDY_NMS, DIOU_NMS, CORNERS_NMS } NMS_KIND;
typedef enum { IOU, GIOU, MSE, DIOU, CIOU } IOU_LOSS;
typedef enum { YOLO_CENTER = 1, YOLO_LEFT_TOP = 2, YOLO_RIGHT_BOTTOM = 4 } YOLO_POINT;
typedef enum { NO_WEIGHTS, PER_FEATURE, PER_CHANNEL } WEIGHTS_TYPE_T;
typedef enum {
    NO_NORMALIZATION, RELU_NORMALIZATION, SOFTMAX_NORMALIZATION
} WEIGHTS_NORMALIZATION_T;
typedef enum { SSE, MASKED, L1, SEG, SMOOTH, WGAN } COST_TYPE;
typedef enum { MULT, ADD, SUB, DIV } BINARY_ACTIVATION;
typedef enum { PNG, BMP, TGA, JPG } IMTYPE;
typedef enum { UNUSED_DEF_VAL } UNUSED_ENUM_TYPE;

/* ---- Images and detections ------------------------------------------------------------------- */

/* c planes of h rows of w values in 0..1. Colour planes are red, green, blue. */
typedef struct image {
    int w, h, c;
    float *data;
} image;

/* x and y are the centre; w and h are the size. */
typedef struct box {
    float x, y, w, h;
} box;

typedef struct detection {
    box bbox;
    int classes;
    int best_class_idx; /* The class that scored highest before NMS, or -1 if none scored. */
    float *prob;        /* A score for each class; 0 where under the threshold or suppressed. */
    float *mask;
    float objectness;
    int sort_class;
    float *uc;  /* From a Gaussian head: the uncertainty of x, y, w and h. Otherwise NULL. */
    int points; /* From a Gaussian head: its YOLO_POINT. */
    float *embeddings;
    int embedding_size;
    float sim; /* Similarity to the track. set_track_id writes sim and track_id. */
    int track_id;
} detection;

/* The detections of one image. */
typedef struct det_num_pair {
    int num;
    detection *dets;
} det_num_pair, *pdet_num_pair;

/* ---- Files and training data ----------------------------------------------------------------- */

typedef struct metadata {
    int classes;
    char **names;
} metadata;

/* A hierarchy of n classes. A group is a range of consecutive classes with the same parent. */
typedef struct tree {
    int *leaf;
    int n;
    int *parent, *child, *group;
    char **name;
    int groups;
    int *group_size, *group_offset;
} tree;

typedef struct matrix {
    int rows, cols;
    float **vals;
} matrix;

/* A row of X is an image. A row of y is num_boxes entries of truth_size floats, each beginning
 * x, y, w, h, class; unused entries are zero. */
typedef struct data {
    int w, h;
    matrix X, y;
    int shallow;
    int *num_boxes;
    box **boxes;
} data;

typedef struct load_args {
    int threads;
    char **paths;
    char *path;
    int n, m;
    char **labels;
    int h, w, c, out_w, out_h, nh, nw, num_boxes, truth_size, min, max, size, classes, background,
        scale, center, coords, mini_batch, track, augment_speed, letter_box, mosaic_bound,
        show_imgs, dontuse_opencv, contrastive, contrastive_jit_flip, contrastive_color;
    float jitter, resize;
    int flip, gaussian_noise, blur, mixup;
    float label_smooth_eps, angle, aspect, saturation, exposure, hue;
    data *d;
    image *im, *resized;
    data_type type;
    tree *hierarchy;
} load_args;

/* ---- Types that no function here takes ------------------------------------------------------- */

typedef struct boxabs {
    float left, right, top, bot;
} boxabs;

typedef struct box_label {
    int id, track_id;
    float x, y, w, h, left, right, top, bottom;
} box_label;

typedef struct dxrep {
    float dt, db, dl, dr;
} dxrep;

typedef struct ious {
    float iou, giou, diou, ciou;
    dxrep dx_iou, dx_giou;
} ious;

typedef struct update_args {
    int batch;
    float learning_rate, momentum, decay;
    int adam;
    float B1, B2, eps;
    int t;
} update_args;

typedef struct contrastive_params {
    float sim, exp_sim, P;
    int i, j, time_step_i, time_step_j;
} contrastive_params;

/* ---- Networks --------------------------------------------------------------------------------
 * `network` and `layer` describe a network that lives inside the library, which finds it by the
 * `layers` pointer, so the structs may be copied. docs/library.md lists the fields that are set.
 * The other fields are zero, and exist only so that the layout is Darknet's. */

typedef struct layer layer;
typedef struct network network;
typedef struct network_state network_state;

struct layer {
    LAYER_TYPE type;
    ACTIVATION activation, lstm_activation;
    COST_TYPE cost_type;
    void (*forward)(layer, network_state);
    void (*backward)(layer, network_state);
    void (*update)(layer, int, float, float, float);
    void (*forward_gpu)(layer, network_state);
    void (*backward_gpu)(layer, network_state);
    void (*update_gpu)(layer, int, float, float, float, float);
    layer *share_layer;
    int train, avgpool, batch_normalize, shortcut, batch, dynamic_minibatch, forced, flipped,
        inputs, outputs;
    float mean_alpha;
    int nweights, nbiases, extra, truths, h, w, c, out_h, out_w, out_c, n, max_boxes, truth_size,
        groups, group_id, size, side, stride, stride_x, stride_y, dilation, antialiasing,
        maxpool_depth, maxpool_zero_nonmax, out_channels;
    float reverse;
    int coordconv, flatten, spatial, pad, sqrt, flip, index, scale_wh, binary, xnor, peephole,
        use_bin_output, keep_delta_gpu, optimized_memory, steps, history_size, bottleneck;
    float time_normalizer;
    int state_constrain, hidden, truth;
    float smooth, dot;
    int deform, grad_centr, sway, rotate, stretch, stretch_sway;
    float angle, jitter, resize, saturation, exposure, shift, ratio, learning_rate_scale, clip;
    int focal_loss;
    float *classes_multipliers;
    float label_smooth_eps;
    int noloss, softmax, classes, detection, embedding_layer_id;
    float *embedding_output;
    int embedding_size;
    float sim_thresh;
    int track_history_size, dets_for_track, dets_for_show;
    float track_ciou_norm;
    int coords, background, rescore, objectness, does_cost, joint, noadjust, reorg, log, tanh;
    int *mask;
    int total;
    float bflops;
    int adam;
    float B1, B2, eps;
    int t;
    float alpha, beta, kappa, coord_scale, object_scale, noobject_scale, mask_scale, class_scale;
    int bias_match;
    float random, ignore_thresh, truth_thresh, iou_thresh, thresh, focus;
    int classfix, absolute, assisted_excitation, onlyforward, stopbackward, train_only_bn,
        dont_update, burnin_update, dontload, dontsave, dontloadscales, numload;
    float temperature, probability, dropblock_size_rel;
    int dropblock_size_abs, dropblock;
    float scale;
    int receptive_w, receptive_h, receptive_w_scale, receptive_h_scale;
    char *cweights;
    int *indexes, *input_layers, *input_sizes;
    float **layers_output, **layers_delta;
    WEIGHTS_TYPE_T weights_type;
    WEIGHTS_NORMALIZATION_T weights_normalization;
    int *map, *counts;
    float **sums;
    float *rand, *cost;
    int *labels, *class_ids;
    int contrastive_neg_max;
    float *cos_sim, *exp_cos_sim, *p_constrastive;
    contrastive_params *contrast_p_gpu;
    float *state, *prev_state, *forgot_state, *forgot_delta, *state_delta, *combine_cpu,
        *combine_delta_cpu, *concat, *concat_delta, *binary_weights, *biases, *bias_updates,
        *scales, *scale_updates, *weights_ema, *biases_ema, *scales_ema, *weights, *weight_updates;
    float scale_x_y;
    int objectness_smooth, new_coords, show_details;
    float max_delta, uc_normalizer, iou_normalizer, obj_normalizer, cls_normalizer,
        delta_normalizer;
    IOU_LOSS iou_loss, iou_thresh_kind;
    NMS_KIND nms_kind;
    float beta_nms;
    YOLO_POINT yolo_point;
    char *align_bit_weights_gpu;
    float *mean_arr_gpu, *align_workspace_gpu, *transposed_align_workspace_gpu;
    int align_workspace_size;
    char *align_bit_weights;
    float *mean_arr;
    int align_bit_weights_size, lda_align, new_lda, bit_align;
    float *col_image, *delta, *output, *activation_input;
    int delta_pinned, output_pinned;
    float *loss, *squared, *norms, *spatial_mean, *mean, *variance, *mean_delta, *variance_delta,
        *rolling_mean, *rolling_variance, *x, *x_norm, *m, *v, *bias_m, *bias_v, *scale_m, *scale_v,
        *z_cpu, *r_cpu, *h_cpu, *stored_h_cpu, *prev_state_cpu, *temp_cpu, *temp2_cpu, *temp3_cpu,
        *dh_cpu, *hh_cpu, *prev_cell_cpu, *cell_cpu, *f_cpu, *i_cpu, *g_cpu, *o_cpu, *c_cpu,
        *stored_c_cpu, *dc_cpu, *binary_input;
    uint32_t *bin_re_packed_input;
    char *t_bit_input;
    layer *input_layer, *self_layer, *output_layer, *reset_layer, *update_layer, *state_layer,
        *input_gate_layer, *state_gate_layer, *input_save_layer, *state_save_layer,
        *input_state_layer, *state_state_layer, *input_z_layer, *state_z_layer, *input_r_layer,
        *state_r_layer, *input_h_layer, *state_h_layer, *wz, *uz, *wr, *ur, *wh, *uh, *uo, *wo, *vo,
        *uf, *wf, *vf, *ui, *wi, *vi, *ug, *wg;
    tree *softmax_tree;
    size_t workspace_size;
    int *indexes_gpu;
    int stream, wait_stream_id;
    float *z_gpu, *r_gpu, *h_gpu, *stored_h_gpu, *bottelneck_hi_gpu, *bottelneck_delta_gpu,
        *temp_gpu, *temp2_gpu, *temp3_gpu, *dh_gpu, *hh_gpu, *prev_cell_gpu, *prev_state_gpu,
        *last_prev_state_gpu, *last_prev_cell_gpu, *cell_gpu, *f_gpu, *i_gpu, *g_gpu, *o_gpu,
        *c_gpu, *stored_c_gpu, *dc_gpu, *m_gpu, *v_gpu, *bias_m_gpu, *scale_m_gpu, *bias_v_gpu,
        *scale_v_gpu, *combine_gpu, *combine_delta_gpu, *forgot_state_gpu, *forgot_delta_gpu,
        *state_gpu, *state_delta_gpu, *gate_gpu, *gate_delta_gpu, *save_gpu, *save_delta_gpu,
        *concat_gpu, *concat_delta_gpu, *binary_input_gpu, *binary_weights_gpu,
        *bin_conv_shortcut_in_gpu, *bin_conv_shortcut_out_gpu, *mean_gpu, *variance_gpu,
        *m_cbn_avg_gpu, *v_cbn_avg_gpu, *rolling_mean_gpu, *rolling_variance_gpu,
        *variance_delta_gpu, *mean_delta_gpu, *col_image_gpu, *x_gpu, *x_norm_gpu, *weights_gpu,
        *weight_updates_gpu, *weight_deform_gpu, *weight_change_gpu, *weights_gpu16,
        *weight_updates_gpu16, *biases_gpu, *bias_updates_gpu, *bias_change_gpu, *scales_gpu,
        *scale_updates_gpu, *scale_change_gpu, *input_antialiasing_gpu, *output_gpu,
        *output_avg_gpu, *activation_input_gpu, *loss_gpu, *delta_gpu, *cos_sim_gpu, *rand_gpu,
        *drop_blocks_scale, *drop_blocks_scale_gpu, *squared_gpu, *norms_gpu, *gt_gpu, *a_avg_gpu;
    int *input_sizes_gpu;
    float **layers_output_gpu, **layers_delta_gpu;
    void *srcTensorDesc, *dstTensorDesc, *srcTensorDesc16, *dstTensorDesc16, *dsrcTensorDesc,
        *ddstTensorDesc, *dsrcTensorDesc16, *ddstTensorDesc16, *normTensorDesc, *normDstTensorDesc,
        *normDstTensorDescF16, *weightDesc, *weightDesc16, *dweightDesc, *dweightDesc16, *convDesc;
    UNUSED_ENUM_TYPE fw_algo, fw_algo16, bd_algo, bd_algo16, bf_algo, bf_algo16;
    void *poolingDesc;
};

struct network {
    int n, batch;
    uint64_t *seen;
    float *badlabels_reject_threshold, *delta_rolling_max, *delta_rolling_avg, *delta_rolling_std;
    int weights_reject_freq, equidistant_point;
    float badlabels_rejection_percentage, num_sigmas_reject_badlabels, ema_alpha;
    int *cur_iteration;
    float loss_scale;
    int *t;
    float epoch;
    int subdivisions;
    layer *layers;
    float *output;
    learning_rate_policy policy;
    int benchmark_layers;
    int *total_bbox, *rewritten_bbox;
    float learning_rate, learning_rate_min, learning_rate_max;
    int batches_per_cycle, batches_cycle_mult;
    float momentum, decay, gamma, scale, power;
    int time_steps, step, max_batches, num_boxes, train_images_num;
    float *seq_scales, *scales;
    int *steps;
    int num_steps, burn_in, cudnn_half, adam;
    float B1, B2, eps;
    int inputs, outputs, truths, notruth, h, w, c, max_crop, min_crop;
    float max_ratio, min_ratio;
    int center, flip, gaussian_noise, blur, mixup;
    float label_smooth_eps;
    int resize_step, attention, adversarial;
    float adversarial_lr, max_chart_loss;
    int letter_box, mosaic_bound, contrastive, contrastive_jit_flip, contrastive_color,
        unsupervised;
    float angle, aspect, exposure, saturation, hue;
    int random, track, augment_speed, sequential_subdivisions, init_sequential_subdivisions,
        current_subdivision, try_fix_nan, gpu_index;
    tree *hierarchy;
    float *input, *truth, *delta, *workspace;
    int train, index;
    float *cost;
    float clip;
    float *delta_gpu, *output_gpu, *input_state_gpu, *input_pinned_cpu;
    int input_pinned_cpu_flag;
    float **input_gpu, **truth_gpu, **input16_gpu, **output16_gpu;
    size_t *max_input16_size, *max_output16_size;
    int wait_stream;
    void *cuda_graph, *cuda_graph_exec;
    int use_cuda_graph;
    int *cuda_graph_ready;
    float *global_delta_gpu, *state_delta_gpu;
    size_t max_delta_gpu_size;
    int optimized_memory, dynamic_minibatch;
    size_t workspace_size_limit;
};

struct network_state {
    float *truth, *input, *delta, *workspace;
    int train, index;
    network net;
};

/* ---- Devices --------------------------------------------------------------------------------- */

/* The GPU for networks loaded from now on; negative for the CPU. The default is 0, which falls back
 * to the CPU if the build or the machine has no CUDA. */
extern LIB_API int gpu_index;

/* Sets gpu_index. */
LIB_API void cuda_set_device(int n);

/* ---- Loading --------------------------------------------------------------------------------- */

/* The batch is the cfg's batch / subdivisions, unless `batch` is above 0. NULL or "" for `weights`
 * gives random weights. `clear` zeroes the count of images seen. */
LIB_API network *load_network(char *cfg, char *weights, int clear);
LIB_API network *load_network_custom(char *cfg, char *weights, int clear, int batch);

/* Neither function frees the struct itself: call free(net) afterwards. */
LIB_API void free_network(network net);
LIB_API void free_network_ptr(network *net);

LIB_API int network_width(network *net);
LIB_API int network_height(network *net);
LIB_API layer *get_network_layer(network *net, int i);
LIB_API void set_batch_network(network *net, int b);

/* Reads a .data file's class count and names. On failure `names` is NULL, and `classes` is 0 unless
 * the file only lacks a `names` line. Release the names with free_ptrs. */
LIB_API metadata get_metadata(char *file);

/* Reads a class hierarchy. The caller frees each name, each array and the struct. */
LIB_API tree *read_tree(char *filename);

/* ---- Predicting ------------------------------------------------------------------------------
 * The first four functions return the last layer's output, which the next prediction overwrites. */

/* `input` is a whole batch of images of the network's size. */
LIB_API float *network_predict(network net, float *input);
LIB_API float *network_predict_ptr(network *net, float *input);

/* These stretch or letterbox one image of any size to the network's, whatever the cfg's
 * letter_box_stride, and set the batch to 1. */
LIB_API float *network_predict_image(network *net, image im);
LIB_API float *network_predict_image_letterbox(network *net, image im);

/* Returns the boxes, before NMS, of the last prediction's first image. w and h are that image's
 * size, and `letter` says that it was letterboxed. Boxes are in pixels, or in 0..1 if `relative`.
 * `map` (200 class numbers, or NULL) is used only by a [region] head with a tree. `hier` is
 * ignored. An anchor-free head gives its best class's score as the objectness.
 * Finding no boxes is not a failure: *num is 0 and the result is not NULL. */
LIB_API detection *get_network_boxes(network *net, int w, int h, float thresh, float hier, int *map,
                                     int relative, int *num, int letter);

/* Allocates as many zeroed detections as get_network_boxes would return. */
LIB_API detection *make_network_boxes(network *net, float thresh, int *num);
LIB_API void free_detections(detection *dets, int n);

/* Predicts and gets the boxes for batch_size images of the network's size, which lie one after
 * another at im.data. */
LIB_API det_num_pair *network_predict_batch(network *net, image im, int batch_size, int w, int h,
                                            float thresh, float hier, int *map, int relative,
                                            int letter);
LIB_API void free_batch_detections(det_num_pair *det_num_pairs, int n);

/* ---- Using detections ------------------------------------------------------------------------ */

/* Non-maximum suppression reorders the array and zeroes scores; it removes nothing. do_nms_sort
 * goes class by class, by IoU. diounms_sort uses the overlap of `nms_kind` (DEFAULT_NMS suppresses
 * nothing). do_nms_obj ignores classes and ranks by objectness. */
LIB_API void do_nms_sort(detection *dets, int total, int classes, float thresh);
LIB_API void diounms_sort(detection *dets, int total, int classes, float thresh, NMS_KIND nms_kind,
                          float beta1);
LIB_API void do_nms_obj(detection *dets, int total, int classes, float thresh);

/* Returns one frame's detections as JSON, for the caller to free. `filename` may be NULL. */
LIB_API char *detection_to_json(detection *dets, int nboxes, int classes, char **names,
                                long long int frame_id, char *filename);

/* Streams JSON to HTTP clients. The first call opens the port, for the whole process. */
LIB_API void send_json_custom(char const *send_buf, int port, int timeout);
LIB_API void delete_json_sender(void);

/* Links a frame's detections to those of the last deque_size frames, by embedding and overlap.
 * The frame history is shared by the whole process. */
LIB_API void set_track_id(detection *new_dets, int new_dets_num, float thresh, float sim_thresh,
                          float track_ciou_norm, int deque_size, int dets_for_track,
                          int dets_for_show);

/* Numbers the untracked detections from new_track_id up, and returns the next free number. */
LIB_API int fill_remaining_id(detection *new_dets, int new_dets_num, int new_track_id,
                              float thresh);

/* ---- Images ----------------------------------------------------------------------------------
 * The caller owns each returned image, and releases it with free_image. */

LIB_API image make_image(int w, int h, int c);
LIB_API void free_image(image m);

/* Loads an RGB image, and resizes it to w x h unless w or h is 0. */
LIB_API image load_image_color(char *filename, int w, int h);

/* Fills `im` from w * h * c interleaved bytes. */
LIB_API void copy_image_from_bytes(image im, char *pdata);

/* Resizes by bilinear interpolation, with the corners aligned. */
LIB_API image resize_image(image im, int w, int h);

/* Keeps the aspect ratio, and pads with grey. */
LIB_API image letterbox_image(image im, int w, int h);

/* Scales the shorter side to `min`. Returns `im` itself, not a copy, if it has that size. */
LIB_API image resize_min(image im, int min);

/* Pixels outside `im` repeat its edge. */
LIB_API image crop_image(image im, int dx, int dy, int w, int h);

/* These work in place. */
LIB_API void rgbgr_image(image im);    /* Swaps red and blue. */
LIB_API void quantize_image(image im); /* Moves each value to the middle of its 1/255 step. */
LIB_API void make_image_red(image im); /* Sums all planes into the first, and zeroes the rest. */

/* Returns a heat map of the gradient in original_delta_cpu, blended over the input. The gradient is
 * overwritten. */
LIB_API image make_attention_image(int img_size, float *original_delta_cpu,
                                   float *original_input_cpu, int w, int h, int c, float alpha);

/* ---- Commands --------------------------------------------------------------------------------
 * These run `darknet detector train`, `map` and `test`, with the same output and files. */

LIB_API void train_detector(char *datacfg, char *cfgfile, char *weightfile, int *gpus, int ngpus,
                            int clear, int dont_show, int calc_map, float thresh, float iou_thresh,
                            int mjpeg_port, int show_imgs, int benchmark_layers, char *chart_path,
                            int mAP_epochs);

/* Returns mAP as a fraction, or -1 on failure. `existing_net`, unless NULL, gives the weights and
 * the path of the cfg, which is read again. */
LIB_API float validate_detector_map(char *datacfg, char *cfgfile, char *weightfile,
                                    float thresh_calc_avg_iou, const float iou_thresh,
                                    const int map_points, int letter_box, network *existing_net);

/* With NULL for `filename`, reads paths from stdin. */
LIB_API void test_detector(char *datacfg, char *cfgfile, char *weightfile, char *filename,
                           float thresh, float hier_thresh, int dont_show, int ext_output,
                           int save_labels, char *outfile, int letter_box, int benchmark_layers);

/* ---- Loading data ----------------------------------------------------------------------------
 * DETECTION_DATA fills *d with n augmented samples, drawn from the m images in `paths`. IMAGE_DATA
 * and LETTERBOX_DATA fill *im and *resized from `path`. A failure leaves them empty. */

/* Returns load_args with the network's size and colour augmentation set, and other fields zero. */
LIB_API load_args get_base_args(network *net);

/* Starts a loading thread; the data is ready once it is joined. The thread returns NULL, or after a
 * failure (void *)-1, with the cause only on stderr. If no thread can be started, the function
 * returns 0, which must not be joined. */
LIB_API pthread_t load_data(load_args args);
LIB_API pthread_t load_data_in_thread(load_args args);

/* The function that a loading thread runs. It frees `ptr`, a load_args from malloc. */
LIB_API void *load_thread(void *ptr);
LIB_API void free_data(data d);

/* ---- Utilities ------------------------------------------------------------------------------- */

/* Frees n pointers, then the array. */
LIB_API void free_ptrs(void **ptrs, int n);

/* Writes the indices of the k largest of n values, largest first. If k > n, pads with -1. */
LIB_API void top_k(float *a, int n, int k, int *index);

/* A monotonic clock, in microseconds. */
LIB_API double get_time_point(void);

/* ---- Functions that do nothing, and that programs may still call ----------------------------- */

LIB_API void init_cpu(void);
LIB_API void fuse_conv_batchnorm(network net);
LIB_API void calculate_binary_weights(network net);
LIB_API void reset_rnn(network *net);
LIB_API void free_layer(layer l);
LIB_API void free_layer_custom(layer l, int keep_cudnn_desc);
LIB_API void free_load_threads(void *ptr);

/* ---- Functions that fail as unsupported ------------------------------------------------------ */

LIB_API void optimize_picture(network *net, image orig, int max_layer, float scale, float rate,
                              float thresh, int norm);
LIB_API float *network_predict_gl_texture(network *net, uint32_t texture_id);
LIB_API void cuda_pull_array(float *x_gpu, float *x, size_t n);
LIB_API void cuda_pull_array_async(float *x_gpu, float *x, size_t n);
LIB_API void *cuda_get_context(void);

/* ---- Functions from Darknet's private headers ------------------------------------------------
 * Always exported, but declared only if DARKNET_PRIVATE_API is defined, since some programs declare
 * these names themselves. */
#ifdef DARKNET_PRIVATE_API

/* On failure the network has no layers. Release it with free_network alone. */
LIB_API network parse_network_cfg_custom(char *filename, int batch, int time_steps);
LIB_API void load_weights(network *net, char *filename);

/* Returns a file's lines, less trailing blank ones, and then NULL. Release them with free_ptrs. */
LIB_API char **get_labels(char *filename);

/* Reads a file's key=value pairs. Release them with free_list_contents_kvp and then free_list. */
typedef struct list list;
LIB_API list *read_data_cfg(char *filename);
LIB_API void free_list_contents_kvp(list *l);
LIB_API void free_list(list *l);

LIB_API image load_image(char *filename, int w, int h, int c);
LIB_API image copy_image(image p);
LIB_API void letterbox_image_into(image im, int w, int h, image boxed);
LIB_API void draw_detections_v3(image im, detection *dets, int num, float thresh, char **names,
                                image **alphabet, int classes, int ext_output);

/* Writes `name`.jpg. */
LIB_API void save_image(image p, const char *name);

/* Needs a build with OpenCV. */
LIB_API void show_image_cv(image p, const char *name);

LIB_API void axpy_cpu(int N, float ALPHA, float *X, int INCX, float *Y, int INCY);
LIB_API void fill_cpu(int N, float ALPHA, float *X, int INCX);
LIB_API double what_time_is_it_now(void);
LIB_API void *xcalloc_location(size_t nmemb, size_t size, const char *filename,
                               const char *funcname, int line);

/* For programs that include OpenCV's headers first. The library must be built with that OpenCV.
 * Channels keep their order, and OpenCV's images hold bytes. */
#if defined(__cplusplus) && defined(OPENCV_CORE_MAT_HPP)
LIB_API image mat_to_image(cv::Mat mat);
LIB_API cv::Mat image_to_mat(image im);
#endif
#ifdef IPL_DEPTH_8U
LIB_API image ipl_to_image(IplImage *src);
LIB_API void ipl_into_image(IplImage *src, image im);
#endif

#endif /* DARKNET_PRIVATE_API */

/* ---- Additions ------------------------------------------------------------------------------- */

/* Why this thread's latest call failed, or NULL if it did not. Release functions, and those that
 * cannot fail, do not change it. The text is valid until the next call that can fail. */
LIB_API const char *darknet_last_error(void);

/* Returns the library's version, such as "1.2.3". */
LIB_API const char *darknet_version(void);

/* The size of a `detection` in get_network_boxes, make_network_boxes, do_nms_sort, do_nms_obj and
 * free_detections. It is sizeof(detection), unless the process has loaded hank-ai's darknet.py. */
LIB_API int darknet_detection_size(void);

/* Passes all text to `callback` before printing it, on the thread that prints. The library prints
 * the text only if the callback returns 0. The text is UTF-8: for a warning, one whole message
 * without "Warning: " or a line end. The callback must return, and not call the library. NULL
 * removes the callback. */
enum { DARKNET_LOG_STDOUT = 1, DARKNET_LOG_STDERR = 2, DARKNET_LOG_WARNING = 3 };
LIB_API void darknet_set_log_callback(int (*callback)(int kind, const char *text));

/* Like load_network_custom, but ignores gpu_index and takes a GPU (negative: the CPU) and a
 * number of threads (0: one for each core). */
LIB_API network *darknet_load(const char *cfg, const char *weights, int batch, int gpu,
                              int threads);

/* Reads `classes` class names through a .data file, ignoring its `classes` line. Returns fewer if
 * the names file is too short. A .pt or .safetensors gives all of its names. Release them
 * with free_ptrs. */
LIB_API metadata darknet_class_names(const char *data, int classes);

/* Detects objects in `count` images of any sizes, as `darknet detector test` does. The network is
 * locked for the whole call. NMS is of the cfg's kind, and off if nms_thresh is 0. Where
 * nms_thresh or `letter_box` is -1, the cfg decides. Boxes are in pixels. Only boxes that NMS kept
 * are returned, with their score in prob[best_class_idx]. Release the result with
 * free_batch_detections. Only the boxes leave a GPU, so the layers' `output` is left as it is. */
LIB_API det_num_pair *darknet_detect(network *net, const image *images, int count, float thresh,
                                     float nms_thresh, int letter_box);

/* An image of 8-bit pixels, row after row with no gaps, and its channels interleaved. */
typedef struct darknet_byte_image {
    int w, h;
    int c;   /* The network's number of channels. */
    int bgr; /* Not 0 if the three channels are in OpenCV's order. */
    const unsigned char *data;
} darknet_byte_image;

/* Gives what darknet_detect does for the same values over 255. It is faster on a GPU, which gets a
 * quarter of the bytes. */
LIB_API det_num_pair *darknet_detect_bytes(network *net, const darknet_byte_image *images,
                                           int count, float thresh, float nms_thresh,
                                           int letter_box);

/* Parts of a large image that are detected in one by one, as with -tile and -tile_overlap. */
typedef struct darknet_tiles {
    int w, h;      /* In pixels of the image; at least 32. */
    float overlap; /* From 0 to 0.5; the command's default is 0.25. */
} darknet_tiles;

/* As the two above, which they equal if `tiles` is NULL. Tiles fill the network's batch. */
LIB_API det_num_pair *darknet_detect_tiled(network *net, const image *images, int count,
                                           float thresh, float nms_thresh, int letter_box,
                                           const darknet_tiles *tiles);
LIB_API det_num_pair *darknet_detect_bytes_tiled(network *net, const darknet_byte_image *images,
                                                 int count, float thresh, float nms_thresh,
                                                 int letter_box, const darknet_tiles *tiles);

/* The arguments of the four functions that follow it. Zero the struct, set `size`, then set what
 * you need: zero is the default of every field, and later versions add fields only at the end. */
typedef struct darknet_job {
    size_t size; /* sizeof(darknet_job) */
    /* As on the command line, `weights` may be an address or a published model's name. */
    const char *data, *cfg, *weights;

    /* Called on the caller's thread with a JSON object, after each iteration of training and each
     * image of an evaluation. Returning anything but 0 stops the job. It must return, and not
     * throw or longjmp. */
    int (*progress)(const char *json, void *context);
    void *context;

    const int *gpus; /* Default: gpu_index. */
    int gpu_count;
    int threads;
    int quiet; /* Print nothing but warnings and errors. */

    /* Training. */
    int clear;
    int calc_map;
    int patience;
    const uint64_t *seed;

    /* Evaluation; the thresholds apply to calc_map too. */
    float thresh;     /* Default: 0.25. */
    float iou_thresh; /* Default: 0.5. */
    int points;
    int letter_box;

    /* Setting *stop, from another thread or a signal handler, also stops the job. Once the image
     * lists are read, it is checked even during an iteration, an evaluation or a stalled read. */
    const volatile int *stop;

    /* darknet_init and darknet_import: the flags of their commands. */
    const char *out_dir, *names;
    int width, height;
    int epochs, batch;
    const char *backbone;

    const darknet_tiles *tiles; /* For darknet_evaluate. */
} darknet_job;

/* Each returns its result as a JSON object, for the caller to free. Training that is stopped saves
 * its weights and returns as usual. An evaluation that is stopped fails. */
LIB_API char *darknet_train(const darknet_job *job);
LIB_API char *darknet_evaluate(const darknet_job *job);

/* Each returns the paths that it wrote as a JSON object, for the caller to free. Only a download
 * can be stopped. darknet_init is `detector init`, with the folder in `data` and -model in `cfg`.
 * darknet_import is `import`, with the .pt or .safetensors in `weights`. */
LIB_API char *darknet_init(const darknet_job *job);
LIB_API char *darknet_import(const darknet_job *job);

#ifdef __cplusplus
}
#endif

#endif /* DARKNET_API */
