"""The kinds of data term and pairwise term that a spec can name, and their register."""

from mrfcli.terms.categorical import Flip, Match
from mrfcli.terms.gaussian import Gaussian
from mrfcli.terms.huber import Huber
from mrfcli.terms.impulse import Impulse
from mrfcli.terms.laplace import Laplace
from mrfcli.terms.mixture import Mixture
from mrfcli.terms.pairwise import Linear, Potts, Quadratic, Table
from mrfcli.terms.poisson import Poisson
from mrfcli.terms.profile import Profile

AnyDataTerm = Match | Flip | Gaussian | Laplace | Impulse | Poisson | Profile | Mixture
AnyPairwise = Potts | Linear | Quadratic | Huber | Table
