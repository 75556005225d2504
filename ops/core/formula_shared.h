#pragma once

/* What formulas may call beside <tgmath.h>. NaN goes through all of them. */
#define MAXIMUM(a, b) ((a) >= (b) || (a) != (a) ? (a) : (b))
#define MINIMUM(a, b) ((a) <= (b) || (a) != (a) ? (a) : (b))
#define NUM(literal) ((T)(literal))

/* Rounds a real. An integer is left alone, since a double may not hold it; the product only lets that case compile. */
#define WHOLE(rounding, x) (NUM(0.5) != 0 ? (T)rounding((x)*1.0F) : (x))
#define HALF_AWAY(x) (fabs((x)-trunc(x)) >= 0.5F ? trunc(x) + ((x) > 0 ? 1 : -1) : trunc(x))
#define HALF_DOWN(x) ((x)-floor(x) <= ceil(x) - (x) ? floor(x) : ceil(x))

#define SELU_SCALE 1.0507009873554805
#define SELU_ALPHA 1.6732632423543772

/* (1 + tanh(u)) / 2 is sigmoid(2u), which costs less and does not cancel. */
#define GELU_LINEAR 1.5957691216057308
#define GELU_CUBIC (0.044715 * GELU_LINEAR)
#define GELU_GATE(x) (1 / (1 + exp(-(x) * (NUM(GELU_LINEAR) + NUM(GELU_CUBIC) * (x) * (x)))))

/* For arguments that are not positive. The CPU has one that is inlined. */
#ifndef DECAY
#define DECAY(x) exp(x)
#endif

/* The sigmoid, from an exponential that cannot overflow. */
#define LOGISTIC(x) (((x) > 0 ? 1 : DECAY(-fabs(x))) / (1 + DECAY(-fabs(x))))

/* The standard normal density and distribution function. In float32 the latter is Abramowitz and Stegun's 26.2.17,
 * within 1e-7: several times cheaper than erf, and sharing its exponential with the density. */
#define NORMAL_PEAK 0.3989422804014327
#define NORMAL_PDF(x) (NUM(NORMAL_PEAK) * DECAY(NUM(-0.5) * (x) * (x)))
#define NORMAL_SERIES(t)       \
    ((t) * (NUM(0.319381530) + \
            (t) * (NUM(-0.356563782) + (t) * (NUM(1.781477937) + (t) * (NUM(-1.821255978) + (t)*NUM(1.330274429))))))
#define NORMAL_TAIL(x) (NORMAL_PDF(x) * NORMAL_SERIES(1 / (1 + NUM(0.2316419) * fabs(x))))
#define NORMAL_CDF(x) \
    (sizeof(T) == 8 ? erfc((x)*NUM(-0.7071067811865476)) / 2 : ((x) > 0) + NORMAL_TAIL(x) * ((x) > 0 ? -1 : 1))
