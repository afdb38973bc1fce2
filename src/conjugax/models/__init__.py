"""The models. Importing this package registers them all."""

from conjugax.models import emissions, transitions
from conjugax.models.cca import CCA
from conjugax.models.crf import CRF
from conjugax.models.deep_markov import DeepMarkov
from conjugax.models.experts import MixtureOfExperts
from conjugax.models.factor_analysis import PPCA, FactorAnalysis
from conjugax.models.factorial import FactorialHMM
from conjugax.models.flds import FLDS
from conjugax.models.gmm import GMM
from conjugax.models.hmm import ARHMM, HMM
from conjugax.models.hsmm import HSMM
from conjugax.models.iohmm import GLMHMM, IOHMM
from conjugax.models.keypoints.model import KeypointSLDS
from conjugax.models.lda import LDA
from conjugax.models.lds import LDS
from conjugax.models.sbn import HMSBN, TSBN
from conjugax.models.slds import SLDS
from conjugax.models.svae.model import SVAE
from conjugax.models.vae import VAE

__all__ = [
    "ARHMM",
    "CCA",
    "CRF",
    "FLDS",
    "GLMHMM",
    "GMM",
    "HMM",
    "HMSBN",
    "HSMM",
    "IOHMM",
    "LDA",
    "LDS",
    "PPCA",
    "SLDS",
    "SVAE",
    "TSBN",
    "VAE",
    "DeepMarkov",
    "FactorAnalysis",
    "FactorialHMM",
    "KeypointSLDS",
    "MixtureOfExperts",
    "emissions",
    "transitions",
]
